package msglog

import (
	"cmp"
	"context"
	"errors"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file keeps a keyed queue's Exchange to its own keys, and handover.go changes which those are.

func (s *state) home() keyspace.Home { return *cmp.Or(s.Home, new(keyspace.Home)) }

// Home returns which keys the applied records give the Exchange.
func (s *Store) Home() keyspace.Home {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.home()
}

// commitHome returns nil once the Exchange has another home. Batches are held to it from its proposal on, since they
// follow it in the log. The caller holds the lock.
func (s *Store) commitHome(ctx context.Context, l *leadership, home keyspace.Home) error {
	if l.closeProposed || s.state.Closed {
		return errors.New("the Exchange has ended")
	}
	if home != l.home {
		if err := s.propose(l, record.Home(home)); err != nil {
			return err
		}
		l.home = home
		s.restrictSchedule(l)
	}
	return s.barrier(ctx, l)
}

// announceHome tells a connected publisher which keys the Exchange takes. The caller holds the lock.
func (session *Session) announceHome() {
	if session.keyed != nil && session.send != nil {
		session.send(wire.HomeFrame(session.store.state.home()).Frame())
	}
}

// KeyedMessage is what an Exchange of a keyed queue looks at in a message.
type KeyedMessage struct {
	Hash    keyspace.Hash
	Key, ID []byte
	// Encoded is the whole message.
	Encoded     []byte
	PayloadSize int
}

// keyedBatch describes the messages of one batch after another, in memory that it reuses.
type keyedBatch struct {
	messages []KeyedMessage
	// span is the smallest range that covers their keys, and hasIDs says that some have an ID.
	span   bsonproto.KeyRange
	hasIDs bool
}

func (k *keyedBatch) scan(batch message.Batch, parts int) {
	clear(k.messages)
	k.messages, k.hasIDs = k.messages[:0], false
	lowest, highest := bsonproto.KeyPoints, int64(-1)
	var r message.Reader
	for r.Reset(batch); r.Next(); {
		m := KeyedMessage{Key: r.Key(), Encoded: r.Encoded(), PayloadSize: len(r.Payload())}
		if len(r.Block()) > 0 {
			m.ID = r.Attributes().ID
			k.hasIDs = k.hasIDs || len(m.ID) > 0
		}
		m.Hash = keyspace.HashOf(m.Key, parts)
		lowest, highest = min(lowest, m.Hash.Point()), max(highest, m.Hash.Point())
		k.messages = append(k.messages, m)
	}
	k.span = bsonproto.KeyRange{From: lowest, To: highest + 1}
}

// scanKeys must precede the proposal of a batch. It takes no lock, so that publishers hash their keys side by side.
func (session *Session) scanKeys(batch message.Batch) {
	if session.keyed != nil {
		session.batch.scan(batch, session.keyed.Parts)
	}
}

// LastBatch returns the messages of the batch that a keyed queue's session was last given. They are valid as long as that.
func (session *Session) LastBatch() []KeyedMessage { return session.batch.messages }

// refuseMoved has the publisher route its messages again, from the message first on. The caller holds the lock.
func (session *Session) refuseMoved(ctx context.Context, first int64) error {
	// As for a full log, the barrier confirms the earlier batches, and shows that no other leader has this one.
	if err := session.store.barrier(ctx, session.leadership); err != nil {
		return err
	}
	session.awaitsRerouted = true
	session.store.confirm(session.id)
	if session.send != nil {
		session.send(wire.MovedFrame{First: first}.Frame())
	}
	return nil
}
