# Building and checking a release. The top-level Makefile includes this file.
