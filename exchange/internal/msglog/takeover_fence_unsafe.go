//go:build roq_unsafe_no_fence

package msglog

// unsafeNoFence makes a takeover leave out its fence. This puts a key's messages out of order. It exists to show that
// the keyed simulation notices.
const unsafeNoFence = true
