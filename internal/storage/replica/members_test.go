package replica

import (
	"slices"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"
)

func TestNewcomerCopiesTheRetainedLog(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1)
		c.write(1, 60)
		c.trim(1, 40)
		snapshots := 0
		c.drop(func(m *pb.Message) bool {
			if m.GetType() == pb.MsgSnap {
				snapshots++
			}
			return m.GetType() == pb.MsgSnap && snapshots <= 2
		})
		c.must(c.open(2, true))
		c.setMembers(1, 1, 2)
		c.awaitMembers(1, 2)
		c.write(1, 2)
		c.agree(1, 2)
		newcomer := c.members[2]
		if got, want := newcomer.Log().Base(), c.members[1].Log().Base(); got != want || newcomer.applies != 2 || snapshots != 3 {
			c.t.Errorf("its log starts at %v, not %v, after %d snapshots and %d calls of Apply", got, want, snapshots, newcomer.applies)
		}
	})
}

func TestNewcomerRestartsBetweenSnapshotAndLog(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1)
		c.write(1, 10)
		c.drop(func(m *pb.Message) bool { return m.GetType() == pb.MsgApp && m.GetIndex() == 1 })
		c.must(c.open(2, true))
		c.setMembers(1, 1, 2)
		c.await("the snapshot", func() bool { return len(c.members[2].read()) == 10 })
		c.stop(2)
		c.must(c.open(2, false))
		c.never("a member without the log counts as caught up", func() bool {
			return c.members[2].Status().Applied != 1 || c.members[1].Status().Members[1].Voter
		})
		c.drop(nil)
		c.awaitMembers(1, 2)
		c.agree(1, 2)
	})
}

func TestVoterThatFellBehindATrimCatchesUp(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		c.write(1, 2)
		c.stop(3)
		c.write(1, 50)
		c.trim(1, 40)
		c.must(c.open(3, false))
		c.agree(1, 2, 3)
		c.prefer(3)
		c.write(c.leader(3), 2)
		c.agree(1, 2, 3)
	})
}

func TestReplacingADeadMemberAndThenTheLeader(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		c.write(1, 5)
		c.crash(3)
		c.setMembers(1, 1, 2, 4)
		c.never("a voter left before its replacement had come", func() bool {
			return !slices.Contains(c.members[1].Status().Members, members(3)[0])
		})
		c.must(c.open(4, true))
		c.awaitMembers(1, 2, 4)

		c.prefer(1) // a leader that is to leave is not handed back to
		c.must(c.open(5, true))
		c.setMembers(2, 2, 4, 5)
		c.awaitMembers(2, 4, 5)
		c.write(c.leader(2, 4, 5), 5)
		c.agree(2, 4, 5)
	})
}

func TestMovingALoneMemberAndIgnoringAnOldList(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1)
		c.write(1, 5)
		c.must(c.open(2, true))
		c.setMembers(7, 2)
		c.awaitMembers(2)
		c.stop(1)
		c.crash(2)
		c.must(c.open(2, false))
		c.write(c.leader(2), 1)
		c.setMembers(6, 1, 2)
		c.never("an old list was obeyed", func() bool { return len(c.members[2].Status().Members) != 1 })
		c.agree(2)
	})
}

func TestMembersAreFoundAtNewAddresses(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.configure = func(config *Config) {
			config.Founders = []Member{{ID: 1, Address: "gone"}, {ID: 2, Address: "gone"}}
			if config.Member == 1 { // the other answers to where it heard from
				config.Locate = hostOf
			}
		}
		c.found(1, 2)
		c.setMembers(1, 1, 2)
		c.awaitMembers(1, 2)
	})
}

func TestNoRemovalCostsTheMajority(t *testing.T) {
	t.Parallel()
	live := progress{live: true, caughtUp: true}
	v := groupView{self: 1, members: members(1, 2, 3), progress: map[uint64]progress{1: live, 2: live}}
	if c, successor := v.plan(&desiredMembers{members: members(1, 3)}, 0); c != nil || successor != 0 {
		t.Errorf("with member 3 dead, the plan is %+v and a transfer to %d", c, successor)
	}
	if c, _ := v.plan(&desiredMembers{members: members(1)}, 0); c == nil || c.kind != pb.ConfChangeRemoveNode || c.id != 3 {
		t.Errorf("the dead member should go first, but the plan is %+v", c)
	}
}

// A member that knew of neither change could form a majority that does not overlap the real one.
func TestRestartActsOnAllButTheLastMembershipChange(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		c.write(1, 1)
		c.agree(1, 2, 3)
		c.drop(func(m *pb.Message) bool { return m.GetTo() == 3 })
		c.setMembers(1, 1, 2, 3, 4, 5)
		c.await("two learners", func() bool { return len(c.members[1].Status().Members) == 5 })
		from := c.members[3].Log().Last().Index + 1
		c.crash(3)

		l, err := openLog(Config{Member: 3, Dir: c.dirOf(3)})
		c.must(err)
		c.must(l.Append(c.entries(1, from)))
		c.must(l.Sync())
		c.must(l.Close())
		c.must(c.open(3, false))
		c.await("the first change", func() bool { return len(c.members[3].Status().Members) == 4 })
	})
}
