//go:build !roq_unsafe_no_fence

package msglog

// unsafeNoFence is false. A build for testing replaces it with the one in takeover_fence_unsafe.go.
const unsafeNoFence = false
