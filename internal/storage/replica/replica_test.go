package replica

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
)

func TestLoneVoterLeadsAtOnceAndRests(t *testing.T) {
	scenario(t, func(c *cluster) {
		start := time.Now()
		c.found(1)
		if waited := time.Since(start); waited >= tickEvery {
			c.t.Errorf("it waited %v to lead", waited)
		}
		c.write(1, 3)
		g := c.members[1]
		if e := c.entries(1, g.Log().Last().Index)[0]; e.Type != TypeProposal || e.Count != 1 || e.Time != start.UnixMicro() || string(e.Data) != string(proposal("w2").Data) {
			c.t.Errorf("the log holds type %d, count %d, time %d and %.8q", e.Type, e.Count, e.Time, e.Data)
		}
		c.never("an idle group of one was woken", func() bool { return g.node.ticks > 0 })
	})
}

func TestFailoverDiscardsWhatNoMajorityHad(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		c.write(1, 5)
		old := c.members[1]
		leadership := old.Status().Leadership
		c.isolate(1)
		c.must(old.Propose(leadership, proposal("doomed")))
		leader := c.leader(2, 3)
		c.write(leader, 5)
		c.await("the old leader to give up", func() bool { return old.Status().Leadership == 0 })
		if err := old.Propose(leadership, proposal("late")); !errors.Is(err, ErrNotLeader) {
			c.t.Errorf("proposing under an old leadership: %v", err)
		}
		c.drop(nil)
		c.agree(1, 2, 3)
		if s := old.Status(); s.Leader != leader || s.LeaderAddress != hostOf(leader) {
			c.t.Errorf("member %d leads, but the status is %+v", leader, s)
		}
	})
}

func TestReturningMemberDoesNotUnseatTheLeader(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		leadership := c.members[1].Status().Leadership
		unseated := func() bool { return c.members[1].Status().Leadership != leadership }
		c.isolate(3)
		c.never("the leadership ended while a follower was away", unseated)
		c.drop(nil)
		c.never("the leadership ended when it came back", unseated)
	})
}

func TestRestartReplaysOnlyWhatFollowsTheCheckpoint(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1)
		c.write(1, 5)
		c.stop(1)
		c.must(c.open(1, false))
		c.write(c.leader(1), 3)
		c.crash(1)
		c.must(c.open(1, true, 1))
		c.leader(1)
		if r := c.members[1]; !slices.Equal(r.read(), c.written) || r.applies != 3 {
			c.t.Errorf("at its leadership it has %v, after %d calls of Apply", r.read(), r.applies)
		}
	})
}

func TestInitialStateReachesANewcomer(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.configure = func(config *Config) { config.Initial = []byte("seed") }
		c.written = []string{"seed"}
		c.found(1)
		c.must(c.open(2, true))
		c.setMembers(1, 1, 2)
		c.agree(1, 2)
	})
}

func TestStoppingLeaderHandsOver(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		c.write(1, 2)
		c.written = append(c.written, "last")
		c.must(c.members[1].Propose(c.members[1].Status().Leadership, proposal("last")))
		start := time.Now()
		c.stop(1)
		c.leader(2, 3)
		if waited := time.Since(start); waited >= electionTicks*tickEvery {
			c.t.Errorf("the lead was vacant for an election timeout: %v", waited)
		}
		c.agree(2, 3)
	})
}

func TestPreferWaitsForALiveMember(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		c.crash(3)
		c.write(1, 3)
		c.await("the leader to miss it", func() bool { return len(c.members[1].Status().Behind) > 0 })
		leadership := c.members[1].Status().Leadership
		c.prefer(3)
		c.never("the leadership ended for a dead member", func() bool { return c.members[1].Status().Leadership != leadership })
		c.must(c.open(3, false))
		c.write(c.leader(3), 3)
		c.agree(1, 2, 3)
	})
}

func TestFailedTransferStartsANewLeadership(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		first := c.members[1].Status().Leadership
		c.drop(func(m *pb.Message) bool { return m.GetType() == pb.MsgTimeoutNow })
		c.prefer(2)
		c.await("a new leadership", func() bool { return c.members[1].Status().Leadership > first })
		c.write(1, 2)
		c.drop(nil)
		c.leader(2)
		c.agree(1, 2, 3)
	})
}

func TestForward(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.configure = func(config *Config) { config.Forward = config.Member != 3 }
		c.found(1, 2, 3)
		c.await("member 2, which may have started late, to know the leader", func() bool { return c.members[2].Status().Leader != 0 })
		c.written = []string{"forwarded"}
		c.must(c.members[2].Propose(0, proposal("forwarded")))
		c.agree(1, 2, 3)
		if err := c.members[3].Propose(0, proposal("x")); !errors.Is(err, ErrNotLeader) {
			c.t.Errorf("without Forward: %v", err)
		}
		c.isolate(2)
		c.await("the leader to be missed", func() bool { return c.members[2].Status().Leader == 0 })
		if err := c.members[2].Propose(0, proposal("x")); !errors.Is(err, ErrNoLeader) {
			c.t.Errorf("without a leader: %v", err)
		}
	})
}

func TestLeadershipsHaveNoHolesWhileTheLeadMovesOnALossyNetwork(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		c.dropRandomly(0.15)
		proposed := map[Leadership]int{}
		for step := 0; len(proposed) < 12; step++ {
			if step > 50_000 {
				c.t.Fatalf("only %d leaderships", len(proposed))
			}
			for id, r := range c.members {
				leadership := r.Status().Leadership
				if r.Propose(leadership, Proposal{Count: 1, Data: fmt.Appendf(nil, "%d/%d", leadership, proposed[leadership])}) == nil {
					proposed[leadership]++
					if proposed[leadership] == 10 {
						c.prefer(id%3 + 1)
					}
				}
			}
			if step%3 == 0 { // the other proposals race with the members
				time.Sleep(tickEvery)
			}
		}
		c.prefer(0)
		c.drop(nil)
		time.Sleep(3 * electionTicks * tickEvery)
		c.written = c.members[c.leader(1, 2, 3)].read()
		c.agree(1, 2, 3)

		var current Leadership
		next := 0
		for _, word := range c.written {
			var leadership Leadership
			var seq int
			_, err := fmt.Sscanf(word, "%d/%d", &leadership, &seq)
			c.must(err)
			if leadership > current {
				current, next = leadership, 0
			}
			if leadership != current || seq != next {
				c.t.Fatalf("%s stands where %d/%d should", word, current, next)
			}
			next++
		}
		if len(c.written) < 50 {
			c.t.Errorf("only %d proposals were applied", len(c.written))
		}
	})
}

func TestSilentFollowersBoundWhatIsSentAndProposed(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.configure = func(config *Config) { config.Storage.SegmentBytes = 0 }
		c.found(1, 2)
		c.write(1, 1)
		sent := 0
		c.drop(func(m *pb.Message) bool {
			for _, e := range m.GetEntries() {
				sent += len(e.GetData())
			}
			return m.GetType() == pb.MsgAppResp
		})
		g := c.members[1]
		leadership := g.Status().Leadership
		for range maxBacklogBytes >> 20 {
			c.must(g.AwaitCapacity(c.t.Context(), leadership))
			c.must(g.Propose(leadership, Proposal{Count: 1, Data: make([]byte, 1<<20)}))
		}
		waited := make(chan error, 1)
		go func() { waited <- g.AwaitCapacity(c.t.Context(), leadership) }()
		synctest.Wait()
		if len(waited) > 0 || sent != maxInflightBytes {
			c.t.Fatalf("AwaitCapacity returned: %t; bytes in flight: %d", len(waited) > 0, sent)
		}
		c.drop(nil)
		c.must(<-waited)
		c.stop(1)
		if err := g.AwaitCapacity(c.t.Context(), leadership); !errors.Is(err, ErrNotLeader) {
			c.t.Errorf("after the leadership: %v", err)
		}
	})
}

func TestATransferOfTheLeadWaitsForItsHostsTurn(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		c.write(1, 1)
		turns := c.host(1).transferTurns
		for range maxTransfers {
			turns <- struct{}{}
		}
		c.prefer(2)
		c.never("the lead was given up without a turn", func() bool { return c.members[1].Status().Leadership == 0 })
		<-turns
		c.await("the transfer", func() bool { return c.members[2].Status().Leadership != 0 })
		c.await("the turn is given back", func() bool { return len(turns) == maxTransfers-1 })
	})
}
