# A Flink session cluster with a Beam worker pool beside each TaskManager. See docs/scale.md.
runner: FlinkRunner
flink_master: localhost:8081
# Submits through Flink's REST API: the launcher needs no Java, and the job outlives it.
flink_submit_uber_jar: true
# The number of task slots to use.
parallelism: 2

environment_type: EXTERNAL
environment_config: localhost:50000
# The workers already have Beam and edusieve.
sdk_location: container
