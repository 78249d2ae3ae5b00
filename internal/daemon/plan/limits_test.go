package plan

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/daemon/settings"
)

func TestTheDefaultMemoryIsHalfOrWhatAMessageNeeds(t *testing.T) {
	t.Parallel()
	for availableMiB, wantMiB := range map[int64]int64{2048: 1024, 768: 384, 512: 384} {
		var logged strings.Builder
		got := defaultMemory(availableMiB<<20, settings.Defaults().MaxMessage, slog.New(slog.NewTextHandler(&logged, nil)))
		if warned := logged.Len() > 0; got != wantMiB<<20 || warned != (2*wantMiB > availableMiB) {
			t.Errorf("of %d MiB it takes %d, and logs %q", availableMiB, got>>20, logged.String())
		}
	}
}

func TestConnectionsFitTheDescriptors(t *testing.T) {
	t.Parallel()
	for descriptors, want := range map[uint64]int{64: 1, 256: 128, 1024: 682, 65536: 54613, 1<<64 - 1: 119301006} {
		if got := connectionsWithin(descriptors); got != want {
			t.Errorf("%d descriptors allow %d connections; want %d", descriptors, got, want)
		}
	}
}
