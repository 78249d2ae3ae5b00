//go:build !roq_unsafe_confirm

package replica

// applyUnreplicated does nothing. Its namesake in confirm_unsafe.go breaks RoQ on purpose.
func (*node) applyUnreplicated() error { return nil }
