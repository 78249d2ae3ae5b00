package replica

import (
	"testing"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/roq-go/roq/internal/notify"
)

// overload gives each host so many members that never take a tick.
func (c *cluster) overload(count uint64, hosts ...uint64) {
	for _, id := range hosts {
		for member := range count {
			c.host(id).replicas.Store(memberKey{"stuck", member}, &Replica{wake: notify.NewSignal()})
		}
	}
	time.Sleep(time.Second)
}

func TestOnlyOverloadedHostsWaitLongerBeforeAnElection(t *testing.T) {
	const usual = (2*electionTicks + 1) * tickEvery
	for name, busy := range map[string]uint64{"a few are busy": busyPerSkip - 1, "many are busy": 10 * busyPerSkip} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(c *cluster) {
				c.found(1, 2, 3)
				c.write(1, 1)
				c.awaitRest(1, 2, 3)
				c.overload(busy, 1, 2, 3)
				c.isolate(1)
				isDeposed := func() bool { return c.members[1].Status().Leadership == 0 && c.members[2].Status().Leader != 1 }
				if early := within(usual, isDeposed); early != (busy < busyPerSkip) {
					c.t.Errorf("the leader was deposed in the usual time: %v", early)
				}
				if !within(maxSkips*usual, isDeposed) {
					c.t.Error("the leader was not deposed in time")
				}
				c.write(c.leader(2, 3), 1)
			})
		})
	}
}

func TestALeaderOnAnOverloadedHostKeepsTheLead(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		c.write(1, 1)
		c.overload(10*busyPerSkip, 1)
		c.drop(func(m *pb.Message) bool {
			if m.GetType() == pb.MsgPreVote {
				c.t.Error("a follower has campaigned")
			}
			return false
		})
		for range 20 { // Each write ends the rest, after which the heartbeats depend on ticks.
			c.write(1, 1)
			time.Sleep(1700 * time.Millisecond)
		}
	})
}
