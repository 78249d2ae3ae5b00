package gcm

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/server/hostport"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit/faultfs"
	"github.com/roq-go/roq/internal/testkit/memnet"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const testTimeout = 5 * time.Minute

type doc = map[string]any

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inBubble runs test in parallel with others, and in simulated time.
func inBubble(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	synctest.Test(t, test)
}

// newConfig returns the Config of a GCM whose network and disk are in memory.
func newConfig(t testing.TB) Config {
	return configOn(t, newNetwork(), faultfs.New(), "/data", server.DefaultLimits())
}

func newNetwork() zmtp.Network { return memnet.New().Process(netip.MustParseAddr("127.0.0.1")) }

func configOn(t testing.TB, network zmtp.Network, disk vfs.FS, path string, limits server.Limits) Config {
	dir, err := datadir.Open(disk, path)
	must(t, err)
	t.Cleanup(func() { must(t, dir.Close()) })
	log := slog.New(slog.DiscardHandler)
	server := server.New(limits, log)
	server.UseNetwork(network)
	port, err := hostport.Listen(hostport.Config{Listen: "127.0.0.1", Advertise: "127.0.0.1", Cluster: dir.Cluster, Level: dir.Level, Server: server, Log: log})
	must(t, err)
	t.Cleanup(port.Close)
	transport := replica.NewTransport(port.Name(), func(host string, body []byte) bool { return port.Send(host, hostport.Raft, body) }, log)
	t.Cleanup(transport.Close)
	port.Handle(hostport.Raft, transport.Receive)
	port.Start()
	return Config{Listen: "127.0.0.1", Dir: dir, Server: server, Mesh: port, Transport: transport, Log: log}
}

// rig is a GCM that runs by itself, without a host manager.
type rig struct {
	*GCM
	t    testing.TB
	stop func()
}

func start(t testing.TB, config Config) *rig {
	g, err := New(config)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- g.Run(ctx) }()
	r := &rig{GCM: g, t: t, stop: sync.OnceFunc(func() { cancel(); must(t, <-ended) })}
	t.Cleanup(r.stop)
	return r
}

func (r *rig) dial(port int, as zmtp.SocketType) *zmtp.Conn {
	dialer := r.config.Server.Dialer()
	dialer.Member = false // The limit on connections is not for members of the cluster.
	c, err := dialer.Dial(r.t.Context(), address.Join(r.config.Listen, port), as)
	must(r.t, err)
	r.t.Cleanup(c.Close)
	c.SetReadDeadline(time.Now().Add(testTimeout))
	return c
}

// call is a request whose reply has not been read yet.
type call struct {
	t testing.TB
	c *zmtp.Conn
}

func (r *rig) send(port int, frames ...[]byte) call {
	c := r.dial(port, zmtp.Req)
	must(r.t, c.Send(append([][]byte{nil}, frames...)...))
	return call{r.t, c}
}

func (r *rig) admin(request any) call { return r.send(r.config.AdminPort, bsonproto.Marshal(request)) }
func (r *rig) lookup(request any) call {
	return r.send(r.config.LookupPort, bsonproto.Marshal(request))
}
func (r *rig) text(line string) call { return r.send(r.config.LookupPort, []byte(line)) }

func (r *rig) do(cmd bsonproto.Command, queue string) call {
	return r.admin(doc{"CMD": cmd, "QName": queue})
}

func (r *rig) until(done func(planner.View) bool) {
	r.t.Helper()
	if !r.await(r.t.Context(), testTimeout, func() bool { return done(r.view()) }) {
		r.t.Fatal("the awaited condition never came")
	}
}

func (c call) is(want string) {
	c.t.Helper()
	if got := c.bytes(); string(got) != want {
		c.t.Fatalf("got %q, want %q", got, want)
	}
}

func (c call) bytes() []byte {
	c.t.Helper()
	frames, err := c.c.Receive(cluster.MaxDocument)
	must(c.t, err)
	return frames[1]
}

func (c call) succeeds() {
	c.t.Helper()
	c.is(string(bsonproto.Marshal(bsonproto.Success())))
}

func (c call) fails(reason bsonproto.Reason, comment string) {
	c.t.Helper()
	wantFailure(c.t, replyOf[bsonproto.Reply](c).Err(), reason, comment)
}

func replyOf[Reply any](c call) (reply Reply) {
	c.t.Helper()
	must(c.t, bsonproto.Unmarshal(c.bytes(), &reply))
	return reply
}

func wantFailure(t testing.TB, err error, reason bsonproto.Reason, comment string) {
	t.Helper()
	if f, ok := errors.AsType[*bsonproto.Failure](err); !ok || f.Reason != reason || !strings.Contains(f.Comment, comment) {
		t.Fatalf("got %#v, want %s with %q", err, reason, comment)
	}
}

// host is the far end of a session. It does only what its test tells it to.
type host struct {
	t     testing.TB
	c     *zmtp.Conn
	id    string
	state *cluster.State
}

func (r *rig) tryJoin(register cluster.Register) (*host, error) {
	h := &host{t: r.t, c: r.dial(r.config.LookupPort, zmtp.Dealer), id: register.ID, state: new(cluster.State)}
	register.Cmd, register.Level = cluster.CmdRegister, cmp.Or(register.Level, level.Current)
	must(r.t, wire.Send(h.c, register))
	var reply bsonproto.Reply
	must(r.t, wire.Receive(h.c, cluster.MaxDocument, &reply))
	return h, reply.Err()
}

func (r *rig) join(id, name, boot string) *host {
	h, err := r.tryJoin(cluster.Register{ID: id, Name: name, Boot: boot, Version: "v1"})
	must(r.t, err)
	return h
}

func (h *host) update() error {
	var update cluster.Update
	err := wire.Receive(h.c, cluster.MaxDocument, &update)
	if !update.Pulse {
		h.state = update.Apply(h.state)
	}
	return err
}

// starts reports on all that waits to start here, with the given error or on ports from 5500 up.
func (h *host) starts(failure string) (starts []cluster.Start) {
	for q := range h.state.Queues.All() {
		for _, p := range q.Placements() {
			if q.Running && p.Host == h.id && !p.Started {
				start := cluster.Start{Queue: q.Name, QueueID: q.ID, ID: p.ID, Epoch: p.Epoch, Error: failure}
				if !q.NoPlainPorts {
					start.Ports = 5500 + cluster.BlockSize*p.ID
				}
				starts = append(starts, start)
			}
		}
	}
	return starts
}

func (h *host) awaitWork() {
	h.t.Helper()
	for len(h.starts("")) == 0 {
		must(h.t, h.update())
	}
}

// repeat sends one heartbeat again and again, until stop is called or the test ends.
func (h *host) repeat(beat cluster.Heartbeat) (stop func()) {
	ctx, cancel := context.WithCancel(h.t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		clock.Every(ctx, cluster.HeartbeatInterval, func() { _ = wire.Send(h.c, beat) }) // A test sees a closed session by itself.
	})
	h.t.Cleanup(wg.Wait)
	return func() { cancel(); wg.Wait() }
}

// startAll answers each update and pulse with a heartbeat, which reports all parts as started or failed.
func (h *host) startAll(failure string) *host {
	var wg sync.WaitGroup
	wg.Go(func() {
		for h.update() == nil {
			if wire.Send(h.c, cluster.Heartbeat{Applied: h.state.Revision, Starts: h.starts(failure)}) != nil {
				return
			}
		}
	})
	h.t.Cleanup(func() { h.c.Close(); wg.Wait() })
	return h
}

func (h *host) awaitHangUp() {
	h.t.Helper()
	err := h.update()
	for err == nil {
		err = h.update()
	}
	if !zmtp.IsHangUp(err) {
		h.t.Fatalf("the session was not closed: %v", err)
	}
}
