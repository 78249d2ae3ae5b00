package daemon

import (
	"strings"
	"syscall"
	"testing"
)

func TestATakenPortNamesASafeSpacing(t *testing.T) {
	t.Parallel()
	if err := withRemedy(syscall.EADDRINUSE); !strings.Contains(err.Error(), "at least 3000 away") {
		t.Errorf("got %v", err)
	}
}
