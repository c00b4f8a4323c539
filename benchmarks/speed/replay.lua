-- For wrk: goes round the NUL-separated requests in a file, and ends with a line of answers, microseconds and failures.
local requests, turn = {}, 0

function init(args)
  for text in io.open(args[1], 'rb'):read('*a'):gmatch('%Z+') do requests[#requests + 1] = text end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary)
  local errors = summary.errors
  print(summary.requests, summary.duration, errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
