package msglog

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
)

func TestAGroupThatCannotFindItsStartDoesNotLetTheLogGrowForever(t *testing.T) {
	t.Parallel()
	const limit, most = 1 << 20, 2<<20 + maxCopyLag
	s := &Store{state: newState(), settings: Settings{Groups: []bsonproto.Group{{ID: 1, Name: "done"}, {ID: 2, Name: "new"}}}}
	s.state.Offset, s.state.group(1).Cursor = 1, 1
	checkWith := func(bytes int64) error {
		s.state.usage = usage{{}, {index: 2, offset: 1, messages: bytes, bookkeeping: 1}}
		return s.checkGroups(limit)
	}
	if err := checkWith(most - 1); err != nil {
		t.Errorf("below the bound: %v", err)
	}
	if err := checkWith(most); err == nil || !strings.Contains(err.Error(), "the group new ") {
		t.Errorf("got %v, want it to blame the new group", err)
	}
}
