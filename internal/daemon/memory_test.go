package daemon

import (
	"log/slog"
	"strings"
	"testing"
)

func TestTheDefaultMemoryIsHalfOrWhatAMessageNeeds(t *testing.T) {
	t.Parallel()
	for availableMiB, wantMiB := range map[int64]int64{2048: 1024, 768: 384, 512: 384} {
		var logged strings.Builder
		got := defaultMemory(availableMiB<<20, Defaults().MaxMessage, slog.New(slog.NewTextHandler(&logged, nil)))
		if warned := logged.Len() > 0; got != wantMiB<<20 || warned != (2*wantMiB > availableMiB) {
			t.Errorf("of %d MiB it takes %d, and logs %q", availableMiB, got>>20, logged.String())
		}
	}
}
