package testkit

import (
	"testing"
	"time"
)

// patience bounds a wait. It is long, because only a failing test sits it out.
const patience = 30 * time.Second

// Eventually waits until cond holds, and fails the test if that takes too long. What completes
// "waiting until".
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 25*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v in vain until %s", patience, what)
		}
		time.Sleep(pause)
	}
}
