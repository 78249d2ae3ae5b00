//go:build !roq_unsafe_confirm

package replica

// unsafeConfirmTestHook does nothing. A build for testing replaces it with the one in confirm_unsafe.go,
// which confirms too early on purpose.
func (*node) unsafeConfirmTestHook() error { return nil }
