package plan

import (
	"log/slog"
	"strings"
	"testing"
	"time"
)

func TestACertificateNearItsEndIsWarnedOf(t *testing.T) {
	t.Parallel()
	for days, want := range map[int]bool{31: false, 29: true, -1: true} {
		var log strings.Builder
		warnOfExpiry(time.Now().AddDate(0, 0, days), slog.New(slog.NewTextHandler(&log, nil)))
		if warned := strings.Contains(log.String(), "needs a new certificate"); warned != want {
			t.Errorf("%d days before its end: warned = %v", days, warned)
		}
	}
}
