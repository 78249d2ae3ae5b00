package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"go.uber.org/goleak"

	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// journal is a Machine whose state is the first word of every proposal.
type journal struct {
	t          *testing.T
	mu         sync.Mutex
	words      []string
	applies    int
	leadership Leadership
}

func (j *journal) Apply(e commitlog.Entry) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	word, _, _ := strings.Cut(string(e.Data), " ")
	j.words = append(j.words, word)
	j.applies++
	if e.Offset != int64(len(j.words)) {
		j.t.Errorf("proposal %d, %s, has offset %d", len(j.words), word, e.Offset)
	}
	return nil
}

func (j *journal) Checkpoint() []byte { return []byte(strings.Join(j.read(), " ")) }

func (j *journal) Restore(state []byte) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.words = strings.Fields(string(state))
	return nil
}

func (*journal) Handover()           {}
func (*journal) FirstNeeded() uint64 { return 0 }

func (j *journal) Lead(leadership Leadership) {
	if (leadership == 0) == (j.leadership == 0) {
		j.t.Errorf("Lead(%d) follows Lead(%d)", leadership, j.leadership)
	}
	j.leadership = leadership
}

func (j *journal) read() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.words)
}

// running is a member between Open and the end of Run.
type running struct {
	*Replica
	*journal
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func (r *running) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// cluster is one group with a host for each member, on a network that loses what a test says.
// It runs on a fake clock, which stands still while any member has work to do.
type cluster struct {
	t         *testing.T
	dir       string
	members   map[uint64]*running
	configure func(*Config)
	written   []string

	mu    sync.Mutex
	hosts map[string]*Transport
	lose  func(*pb.Message) bool
}

func scenario(t *testing.T, play func(*cluster)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, dir: t.TempDir(), members: map[uint64]*running{}, hosts: map[string]*Transport{}, configure: func(*Config) {}}
		defer c.close()
		play(c)
	})
}

func (c *cluster) close() {
	for _, r := range c.members {
		r.cancel()
		<-r.done
	}
	for _, host := range c.hosts {
		host.Close()
	}
}

func hostOf(id uint64) string { return fmt.Sprint("host", id) }

func members(ids ...uint64) (list []Member) {
	for _, id := range ids {
		list = append(list, Member{ID: id, Address: hostOf(id), Voter: true})
	}
	return list
}

func absorbNothing(string, []byte) bool { return false }

func (c *cluster) send(host string, body []byte) bool {
	c.mu.Lock()
	to, lost := c.hosts[host], false
	err := decodeEnvelope(body, absorbNothing, func(_ string, l inbound, _ int) { lost = lost || c.lose != nil && c.lose(l.message) })
	c.mu.Unlock()
	if to != nil && !lost {
		err = to.Receive(body)
	}
	if err != nil {
		c.t.Error(err)
	}
	return to != nil
}

// drop sets which messages are lost. No two calls of lose overlap.
func (c *cluster) drop(lose func(*pb.Message) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lose = lose
}

func (c *cluster) dropRandomly(share float64) {
	random := rand.New(rand.NewPCG(1, 2))
	c.drop(func(*pb.Message) bool { return random.Float64() < share })
}

func (c *cluster) isolate(id uint64) {
	c.drop(func(m *pb.Message) bool { return m.GetFrom() == id || m.GetTo() == id })
}

func (c *cluster) host(id uint64) *Transport {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hosts[hostOf(id)] == nil {
		c.hosts[hostOf(id)] = NewTransport(hostOf(id), c.send, slog.New(slog.DiscardHandler))
	}
	return c.hosts[hostOf(id)]
}

// unsyncedFS skips the fsyncs, which only a power loss could show. The tests of that use faultfs.
type unsyncedFS struct{ vfs.FS }

type unsyncedFile struct{ vfs.File }

func (unsyncedFS) SyncDir(string) error { return nil }
func (unsyncedFile) Sync() error        { return nil }

func (u unsyncedFS) Open(path string, flag int) (vfs.File, error) {
	file, err := u.FS.Open(path, flag)
	if err != nil {
		return nil, err
	}
	return unsyncedFile{file}, nil
}

func (c *cluster) dirOf(id uint64) string { return filepath.Join(c.dir, hostOf(id)) }

func (c *cluster) open(id uint64, create bool, founders ...uint64) error {
	j := &journal{t: c.t}
	config := Config{
		RaftGroup: "orders", Member: id, Dir: c.dirOf(id), Storage: commitlog.Options{FS: unsyncedFS{vfs.OS()}, SegmentBytes: 64 << 10},
		Create: create, Founders: members(founders...), StateMachine: j, Transport: c.host(id),
	}
	c.configure(&config)
	g, err := Open(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &running{Replica: g, journal: j, cancel: cancel, done: make(chan struct{})}
	c.members[id] = r
	go func() {
		defer close(r.done)
		r.err = g.Run(ctx)
	}()
	return nil
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) found(ids ...uint64) {
	c.t.Helper()
	for _, id := range ids {
		c.must(c.open(id, true, ids...))
	}
	c.leader(ids...)
}

func (c *cluster) stop(id uint64) {
	c.t.Helper()
	c.members[id].cancel()
	c.must(c.end(id))
}

// crash ends a member without a transfer or a checkpoint.
func (c *cluster) crash(id uint64) {
	c.t.Helper()
	crashed := errors.New("crashed")
	c.members[id].Fail(crashed)
	if err := c.end(id); !errors.Is(err, crashed) || IsDamage(err) {
		c.t.Fatalf("member %d ended with %v", id, err)
	}
}

func (c *cluster) end(id uint64) error {
	c.t.Helper()
	r := c.members[id]
	c.await(fmt.Sprint("the end of member ", id), r.ended)
	delete(c.members, id)
	return r.err
}

func within(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		synctest.Wait()
		if done() {
			return true
		}
	}
	return false
}

func (c *cluster) await(what string, done func() bool) {
	c.t.Helper()
	if !within(time.Minute, done) {
		for id, r := range c.members {
			c.t.Logf("member %d: %+v, %d proposals, ended with %v", id, r.Status(), len(r.read()), r.err)
		}
		c.t.Fatal("waited in vain for ", what)
	}
}

func (c *cluster) never(what string, happened func() bool) {
	c.t.Helper()
	if within(10*time.Second, happened) {
		c.t.Fatal(what)
	}
}

// leader waits until one of these members has a leadership.
func (c *cluster) leader(among ...uint64) (leader uint64) {
	c.t.Helper()
	c.await(fmt.Sprint("a leader among ", among), func() bool {
		i := slices.IndexFunc(among, func(id uint64) bool { return c.members[id].Status().Leadership != 0 })
		if i >= 0 {
			leader = among[i]
		}
		return i >= 0
	})
	return leader
}

func proposal(word string) Proposal {
	return Proposal{Count: 1, Time: time.Now().UnixMicro(), Data: []byte(word + strings.Repeat(" ", 4<<10))}
}

// write has the leader commit n more proposals, one at a time.
func (c *cluster) write(leader uint64, n int) {
	c.t.Helper()
	r := c.members[leader]
	for range n {
		word := fmt.Sprint("w", len(c.written))
		c.written = append(c.written, word)
		c.must(r.Propose(r.Status().Leadership, proposal(word)))
		c.await("the commit of "+word, func() bool { return slices.Contains(r.read(), word) })
	}
}

// agree waits until these members have applied all that was written, and compares their logs.
func (c *cluster) agree(ids ...uint64) {
	c.t.Helper()
	first, from := c.members[ids[0]], uint64(0)
	for _, id := range ids {
		r := c.members[id]
		c.await(fmt.Sprint("member ", id, " to catch up"), func() bool {
			last := r.Log().Last()
			return slices.Equal(r.read(), c.written) && last == first.Log().Last() && r.Status().Applied == last.Index
		})
		from = max(from, r.Log().Base().Index+1)
	}
	for _, id := range ids[1:] {
		if !reflect.DeepEqual(c.entries(id, from), c.entries(ids[0], from)) {
			c.t.Fatalf("the logs of members %d and %d differ", id, ids[0])
		}
	}
}

func (c *cluster) entries(id, from uint64) (all []commitlog.Entry) {
	l := c.members[id].Log()
	for end := l.Last().Index + 1; from < end; {
		entries, err := l.Read(from, end, 1<<20)
		c.must(err)
		for _, e := range entries {
			e.Data = append([]byte{}, e.Data...) // empty is the same as nil
			all = append(all, e)
			from++
		}
	}
	return all
}

func (c *cluster) setMembers(revision int64, ids ...uint64) {
	for _, r := range c.members {
		r.SetMembers(revision, members(ids...))
	}
}

func (c *cluster) awaitMembers(ids ...uint64) {
	c.t.Helper()
	for _, id := range ids {
		c.await(fmt.Sprint("members ", ids), func() bool { return slices.Equal(c.members[id].Status().Members, members(ids...)) })
	}
}

func (c *cluster) prefer(id uint64) {
	for _, r := range c.members {
		r.PreferLeader(id)
	}
}

func (c *cluster) trim(id uint64, offset int64) {
	c.t.Helper()
	r := c.members[id]
	before := r.Log().Base()
	r.Trim(offset)
	c.await("a trim", func() bool { return r.Log().Base().Offset > before.Offset })
}
