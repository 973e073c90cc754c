# Arguments of Lightning's Trainer. Add any other as +trainer.NAME=VALUE.
max_time: null  # a time limit, as "00:01:30:00" for 90 minutes; the run then counts as finished
min_steps: null  # no callback stops the run before this many steps
profiler: null  # simple, advanced or pytorch; its report goes to lightning/fit-profile.txt
detect_anomaly: false  # find the operation that gave the first NaN
devices: null  # processes on each machine, which split every batch; null is 1, or as launched
num_nodes: null  # the number of machines; null is 1, or as launched
precision: null  # bf16-mixed runs a model's products in half precision, and the rest in float32
