# Arguments of Lightning's Trainer. Add any other as +trainer.NAME=VALUE.
max_time: null  # as "00:01:30:00" for 90 minutes; the run then counts as finished, at its k
min_steps: null  # steps before which no callback stops the run
profiler: null  # simple, advanced or pytorch; its report goes to lightning/fit-profile.txt
detect_anomaly: false  # find the operation that gave the first NaN
devices: null  # processes on each machine, which share every batch; null is 1, or the launcher's
num_nodes: null  # machines; null is 1, or the launcher's
precision: null  # bf16-mixed takes a model's products in half precision, and all else in float32
