package testkit

import (
	"sync"
	"testing"
)

// ballast is never touched, so it takes no memory. The collector counts it as live, and so runs less
// often while the rest of the heap is small.
var ballast []byte //nolint:unused // Only the collector reads it.

// addBallast changes nothing in a program under test/, whose own speed may be what it measures.
var addBallast = sync.OnceFunc(func() {
	if testing.Testing() {
		ballast = make([]byte, 48<<20)
	}
})
