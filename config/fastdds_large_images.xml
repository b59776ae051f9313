<?xml version="1.0" encoding="UTF-8"?>
<!--
  The default Fast DDS shared memory segment is 512 kB, so a best-effort camera loses most raw frames. Set
  FASTRTPS_DEFAULT_PROFILES_FILE to this file, for the camera's driver and for the detectors.
  Each process takes 256 MB of /dev/shm.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>268435456</segment_size>
      <!-- A 4K frame is 380 fragments, and the default port queue capacity is 512. -->
      <port_queue_capacity>8192</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
      <!-- Keeps UDP, and with it the discovery range configured in ROS. -->
      <useBuiltinTransports>true</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
