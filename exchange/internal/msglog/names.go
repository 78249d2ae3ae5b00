package msglog

import (
	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/record"
)

// namedSubscribers is what a leadership knows of named subscribers beyond the state.
type namedSubscribers struct{}

// dueNames returns the records that the leader must propose now. The caller holds the lock.
func (*Store) dueNames(*leadership) []record.Record { return nil }

// namedStats returns the leader's figures. The caller holds the lock.
func (*Store) namedStats(*leadership) []bsonproto.NamedSubscriberStats { return nil }

// reconcileNames makes the leader follow new settings, or begin. The caller holds the lock.
func (*Store) reconcileNames(*leadership) {}
