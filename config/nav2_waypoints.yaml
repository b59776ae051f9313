# Merge this into your Nav2 parameters to patrol with the waypoint follower, and start the
# alarm node with release_waypoint: true. The patrol executable does not need it.
waypoint_follower:
  ros__parameters:
    stop_on_failure: false  # an unreachable station does not end the patrol
    waypoint_task_executor_plugin: input_at_waypoint
    input_at_waypoint:
      plugin: nav2_waypoint_follower::InputAtWaypoint
      enabled: true
      input_topic: input_at_waypoint/input
      # Longer than asset_not_seen.delay_s, so that a late release cannot release the next waypoint.
      timeout: 20.0

controller_server:
  ros__parameters:
    progress_checker:
      # Nav2 aborts a goal after this many seconds without progress, including time under the
      # motion lock. Increase it if hold_kinds makes the robot wait for an operator.
      movement_time_allowance: 30.0
