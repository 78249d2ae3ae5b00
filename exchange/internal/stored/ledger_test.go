package stored

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

func TestARecordOfAnUnknownKindIsRefused(t *testing.T) {
	t.Parallel()
	var l ledger
	if err := l.apply(commitlog.Entry{Index: 1}, wire.Header{Kind: probe}, nil); err != nil {
		t.Fatal(err)
	}
	if err := l.apply(commitlog.Entry{Index: 2}, wire.Header{Kind: 'z'}, nil); err == nil || !strings.Contains(err.Error(), "a newer one") {
		t.Fatalf("got %v, want an error that asks for a newer version", err)
	}
}
