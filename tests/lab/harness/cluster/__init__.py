"""A two-node Kubernetes cluster inside the lab, from conda-forge's and Debian's packages."""
