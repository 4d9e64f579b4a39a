<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="1" failures="0" errors="0" skipped="0" name="t7 check">
  <testsuite tests="1" failures="0" errors="0" skipped="0" name="baseline.t7">
    <testcase classname="baseline.t7" name="random 1">
      <system-out>error 0 &lt;= 0.0001 at output</system-out>
    </testcase>
  </testsuite>
</testsuites>