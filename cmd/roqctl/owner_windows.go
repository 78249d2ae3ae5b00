package main

import "io/fs"

// copyOwner does nothing, since a file here takes its rights from its directory.
func copyOwner(string, fs.FileInfo) error { return nil }
