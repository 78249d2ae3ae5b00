//go:build !roq_unsafe_forget_ids

package msglog

// movesCopyIDs is false only in a build for testing: see id_copy_unsafe.go.
const movesCopyIDs = true
