package state

import (
	"slices"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

// RaiseLevel raises the cluster's level. It has no effect unless Boots, by host ID, and GCMs still describe the
// cluster, since a host that has restarted or joined meanwhile may run an older version.
type RaiseLevel struct {
	Level int
	Boots map[string]string
	GCMs  []cluster.GCM
}

func (c RaiseLevel) apply(d *draft) error {
	for id, h := range d.Hosts {
		if boot, seen := c.Boots[id]; !seen || boot != h.Boot {
			return nil
		}
	}
	if c.Level > d.Level && slices.Equal(c.GCMs, d.GCMs) {
		d.Level, d.changed = c.Level, true
		for name := range d.Queues {
			d.editQueue(name) // A new revision makes the hosts tell the queue's Exchanges.
		}
	}
	return nil
}
