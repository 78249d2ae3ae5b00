package replica

import (
	"errors"
	"testing"
)

func TestOnlyALeaderWithAMajorityConfirmsItsLeadership(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		id := c.leader(1, 2, 3)
		c.write(id, 1)
		leader := c.members[id]
		leadership, last := leader.Status().Leadership, leader.Log().Last()
		for range 3 {
			c.must(leader.ConfirmLeadership(c.t.Context(), leadership))
		}
		if leader.Log().Last() != last {
			c.t.Error("a read has written to the log")
		}
		c.isolate(id)
		if err := leader.ConfirmLeadership(c.t.Context(), leadership); !errors.Is(err, ErrNotLeader) {
			c.t.Errorf("cut off, it got %v", err)
		}
	})
}
