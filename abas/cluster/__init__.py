"""Workers: in this process, on an embedded Ray, or on a cluster."""
