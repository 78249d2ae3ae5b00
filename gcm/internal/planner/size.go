package planner

import (
	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/units"
)

// CheckSize refuses a change that would grow the State past its limit. The GCM's own changes, such as
// a failover, are never held to it.
func CheckSize(s *cluster.State, c state.Change) error {
	if c.CreateQueue == nil && c.AddExchange == nil && c.EditGroup == nil && c.EditValue == nil && c.AddUser == nil {
		return nil
	}
	next, err := state.Apply(s, c)
	if err != nil {
		return nil //nolint:nilerr // The change is judged when it is applied, to a State that may be newer.
	}
	if size := next.Size(); size > cluster.MaxSize && size > s.Size() {
		return bsonproto.Failf(bsonproto.ReasonConflict,
			"the cluster's definitions have reached their limit of %s: remove shared values, groups or queues first", units.FormatSize(cluster.MaxSize))
	}
	return nil
}
