package replica

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/roq-go/roq/internal/storage/vfs"
)

// restOf returns a member's present rest, or nil.
func (c *cluster) restOf(id uint64) *rest { return c.members[id].rest.Load() }

func (c *cluster) awaitRest(ids ...uint64) {
	c.t.Helper()
	c.await("a rest", func() bool { return !slices.ContainsFunc(ids, func(id uint64) bool { return c.restOf(id) == nil }) })
}

func TestAnIdleGroupRestsAndSendsTheSameHeartbeats(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		c.write(1, 3)
		c.must(c.members[1].ConfirmLeadership(c.t.Context(), c.members[1].Status().Leadership))
		time.Sleep(time.Second)
		c.awaitRest(1, 2, 3)
		var sent atomic.Int64
		c.drop(func(*pb.Message) bool { sent.Add(1); return false })
		rests := func() []*rest { return []*rest{c.restOf(1), c.restOf(2), c.restOf(3)} }
		first := rests()
		c.never("an idle member woke", func() bool { return !slices.Equal(rests(), first) })
		if got, want := sent.Load(), int64(4*10*time.Second/(heartbeatTicks*tickEvery)); got < want-4 || got > want+4 {
			c.t.Errorf("%d messages were sent, want %d", got, want)
		}
		c.write(1, 1)
		c.agree(1, 2, 3)
	})
}

func TestARestDelaysNoFailover(t *testing.T) {
	const limit = (2*electionTicks + 1) * tickEvery
	for name, fail := range map[string]func(*cluster){
		"the leader is cut off": func(c *cluster) { c.isolate(1) },
		"the leader is deaf":    func(c *cluster) { c.drop(func(m *pb.Message) bool { return m.GetTo() == 1 }) },
		"the leader is mute":    func(c *cluster) { c.drop(func(m *pb.Message) bool { return m.GetFrom() == 1 }) },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(c *cluster) {
				c.found(1, 2, 3)
				c.write(1, 1)
				c.awaitRest(1, 2, 3)
				time.Sleep(time.Minute)
				fail(c)
				if !within(limit, func() bool { return c.members[1].Status().Leadership == 0 }) {
					c.t.Error("a leader without a majority has not stepped down")
				}
				c.write(c.leader(2, 3), 1)
			})
		})
	}
	t.Run("the leader ends on a host that runs on", func(t *testing.T) {
		scenario(t, func(c *cluster) {
			c.found(1, 2, 3)
			c.awaitRest(1, 2, 3)
			c.crash(1)
			if !within(limit, func() bool { return c.members[2].Status().Leader != 1 && c.members[3].Status().Leader != 1 }) {
				c.t.Error("a follower still waits for the old leader")
			}
			leader := c.leader(2, 3)
			c.await("the crashed member to be named", func() bool { return len(c.members[leader].Status().Behind) == 1 })
			c.awaitRest(2, 3)
			c.must(c.open(1, false))
			c.await("it to be back", func() bool { return len(c.members[leader].Status().Behind) == 0 })
		})
	})
}

// hangingFS has files whose writes wait for the context that hang points to, if any.
type hangingFS struct {
	vfs.FS
	hang *atomic.Pointer[context.Context]
}

type hangingFile struct {
	vfs.File
	hang *atomic.Pointer[context.Context]
}

func (h hangingFS) Open(path string, flag int) (vfs.File, error) {
	file, err := h.FS.Open(path, flag)
	if err != nil {
		return nil, err
	}
	return hangingFile{file, h.hang}, nil
}

func (h hangingFile) Sync() error {
	if ctx := h.hang.Load(); ctx != nil {
		<-(*ctx).Done()
	}
	return nil
}

func TestALeaderWhoseDiskHangsAfterARestIsReplaced(t *testing.T) {
	scenario(t, func(c *cluster) {
		var hang atomic.Pointer[context.Context]
		c.configure = func(config *Config) {
			if config.Member == 1 {
				config.Storage.FS = hangingFS{config.Storage.FS, &hang}
			}
		}
		c.found(1, 2, 3)
		c.awaitRest(1, 2, 3)
		ctx, release := context.WithCancel(c.t.Context())
		defer release()
		hang.Store(&ctx)
		c.must(c.members[1].Propose(c.members[1].Status().Leadership, proposal("stuck")))
		c.leader(2, 3)
	})
}

func TestAReadWhoseHeartbeatsAreLostIsAskedAgain(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1, 2, 3)
		c.awaitRest(1, 2, 3)
		c.drop(func(m *pb.Message) bool { return len(m.GetContext()) > 0 })
		time.AfterFunc(3*tickEvery, func() { c.drop(nil) })
		ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
		defer cancel()
		c.must(c.members[1].ConfirmLeadership(ctx, c.members[1].Status().Leadership))
	})
}
