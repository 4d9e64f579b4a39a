local maths = {}

function maths.per_plane(vector, like)
   return vector:view(1, -1, 1, 1):expandAs(like)
end

function maths.plane_sums(x)
   return x:sum(4):sum(3):sum(1):view(-1)
end

return maths
