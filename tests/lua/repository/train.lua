error('this script defines no class, so it must never run')
