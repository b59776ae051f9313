# twist_mux passes a source whose priority is at least that of the highest engaged lock.
# The motion lock therefore blocks Nav2 but not the joystick. twist_mux sends no zero velocity:
# the base must stop by itself when commands cease.
/**/twist_mux:
  ros__parameters:
    # twist_mux 4.5 defaults to TwistStamped, but Nav2 on Humble and Jazzy sends Twist, which it would never receive.
    # Set this to true only together with Nav2's enable_stamped_cmd_vel.
    use_stamped: false
    topics:
      navigation:
        topic: cmd_vel  # Nav2's output; the base subscribes to cmd_vel_out
        timeout: 0.5
        priority: 10
      joystick:
        topic: joy_vel
        timeout: 0.5
        priority: 100
    locks:
      inspection:
        topic: alarm_node/hold
        timeout: 2.0  # ten heartbeats; a timeout engages the lock, so the robot stops if alarm_node exits
        priority: 50
