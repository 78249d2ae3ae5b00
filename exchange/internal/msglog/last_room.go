package msglog

import (
	"context"
	"fmt"

	"github.com/roq-go/roq/exchange/internal/lastvalues"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/units"
)

const (
	// memoryPerValue is how much of the memory limit allows an Exchange one last value. That takes about a fifth of it.
	memoryPerValue = 256
	// maxIndexLag is how far the log may be ahead of the index before publishers wait, unless the queue is small.
	maxIndexLag = 8 << 20
)

// valueTotals returns the count and the bytes of a leader's values. The caller holds the lock.
func (s *Store) valueTotals(l *leadership) (count, bytes int64) {
	if l.values.indexed == 0 {
		return s.state.values.Count, s.state.values.Bytes
	}
	return l.values.count, l.values.bytes
}

// checkValues says why a leader may take no message of a new key, or returns nil. The caller holds the lock.
func (s *Store) checkValues(l *leadership) error {
	count, bytes := s.valueTotals(l)
	if count == 0 {
		return nil
	}
	if kept, _ := s.state.kept(); bytes+kept+s.state.delayed.Bytes >= s.settings.MaxBytes {
		what := "last values"
		if bytes < s.settings.MaxBytes {
			what = "last values, delayed messages and failed jobs"
		}
		return fmt.Errorf("no room for new keys: the Exchange holds its limit of %s in %s; forget keys, add an Exchange, or raise --max-bytes",
			units.FormatSize(s.settings.MaxBytes), what)
	}
	if most := s.config.Memory.Limit() / memoryPerValue; count >= most {
		return fmt.Errorf("no room for new keys: the Exchange holds the last values of %d keys, the most that its host's memory allows; "+
			"forget keys, add an Exchange, or raise --max-memory", most)
	}
	return nil
}

// checkKeys must follow scanKeys. It waits while the index is far behind, and notes for admit whether the batch has a
// key for which there is no room.
func (session *Session) checkKeys(ctx context.Context) error {
	if session.keyed == nil || !session.keyed.KeepLast {
		return nil
	}
	k := valueKeeper{session.store, session.leadership}
	v := &k.l.values
	k.mu.Lock()
	limit := k.settings.MaxBytes
	err := k.awaitValues(ctx, func() bool { return k.state.usage.end().total()-v.indexedBytes <= min(limit/8, maxIndexLag) })
	if err == nil && k.checkValues(k.l) != nil {
		err = k.awaitIndex(ctx) // A confirmed key is not new, and a confirmed forget has made room.
	}
	full := k.checkValues(k.l)
	k.mu.Unlock()
	session.noRoomForKeys = nil
	if err != nil || full == nil {
		return err
	}
	v.use(func(x *lastvalues.Index) {
		_, bytes := x.Total()
		for _, m := range session.batch.messages {
			switch old, found := x.Get(keyspace.IDOf(m.Key, session.keyed.Parts)); {
			case !found:
				session.noRoomForKeys = full
				return
			case len(m.Encoded) > old.Size() && bytes/2 >= limit:
				session.noRoomForKeys = fmt.Errorf("no room for larger values: the Exchange holds twice its limit of %s in last values; "+
					"forget keys, add an Exchange, or raise --max-bytes", units.FormatSize(limit))
			}
		}
	})
	return nil
}

// valuesAtHome counts the values of a leader's own keys. The caller holds the lock.
func (s *Store) valuesAtHome(l *leadership) int64 {
	if l.values.indexed == 0 {
		return s.state.values.Count
	}
	return l.values.atHome
}
