package replica

import (
	"slices"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"
)

func TestALeaderNamesTheMembersThatAreBehind(t *testing.T) {
	scenario(t, func(c *cluster) {
		var changes atomic.Int64
		c.configure = func(config *Config) { config.OnChange = func() { changes.Add(1) } }
		c.found(1, 2, 3)
		behind := func(ids ...uint64) func() bool {
			return func() bool { return slices.Equal(c.members[1].Status().Behind, ids) }
		}
		c.write(1, 5)
		c.never("a healthy member is behind", func() bool { return !behind()() })

		before := changes.Load()
		c.drop(func(m *pb.Message) bool { return m.GetFrom() == 3 })
		c.await("the silent member to be named", behind(3))
		if changes.Load() == before {
			c.t.Error("Changed was not called")
		}
		c.drop(func(m *pb.Message) bool { return m.GetTo() == 2 && m.GetType() == pb.MsgApp })
		c.write(1, 1)
		c.await("the member that answers and stores nothing to be named", behind(2))
		c.drop(nil)
		c.await("all to catch up", behind())

		c.crash(2)
		c.await("the crashed member to be named", behind(2))
		c.setMembers(1, 1)
		c.awaitMembers(1)
		c.await("the removed member to be forgotten", behind())
	})
}

func TestASteadyLagDoesNotFlap(t *testing.T) {
	t.Parallel()
	for delay, wantChanges := range map[int]int{0: 0, 3: 0, behindTicks - 1: 0, behindTicks + 3: 1, 100: 1} {
		var l lag
		changes := 0
		for now := range 1000 { // one entry is committed at each tick
			next := l.after(progress{live: true, match: uint64(max(0, now-delay+now%2))}, uint64(now), now)
			if next.behind != l.behind {
				changes++
			}
			l = next
		}
		if changes != wantChanges {
			t.Errorf("a lag of %d ticks changed the verdict %d times, want %d", delay, changes, wantChanges)
		}
	}
}
