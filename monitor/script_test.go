package monitor

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// TestScripts runs the files in testdata on a machine. A line "> command" is an input, and the lines below
// it are all the outputs that it must cause, in sorted order. The commands are:
//
//	queue 1 2:retiring gone=f3 publishers=2 durable   the queue's Exchanges by epoch, and its settings
//	report 1 warming go=1 plain=2 a +b=5 +            an Exchange's subscribers, and its publishers
//	publisher a [EPOCH], subscriber s                 a Go client connects
//	uses a EPOCH, leave a                             it sends a status, or disconnects
//	ask b                                             a plain publisher asks for an Exchange
//	tick, wait 5s                                     a second passes and the machine ticks, or time only passes
//	gcm up|down                                       whether a GCM is reachable
//
// In a report, "+" marks a plain publisher, and rates are in MB/s. A session "a/2" is the second of the client a.
// Exchange N has the ID and the epoch N, and the addresses fN and bN. It has no bN unless the queue says "backs".
func TestScripts(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(path)
			must(t, err)
			s := newScript(t)
			for _, step := range strings.Split(string(text), "\n> ")[1:] {
				step, _, _ = strings.Cut(step, "\n#")
				command, want, _ := strings.Cut(strings.TrimSpace(step), "\n")
				s.outputs = nil
				s.run(strings.Fields(command))
				slices.Sort(s.outputs)
				if got := strings.Join(s.outputs, "\n"); got != want {
					t.Errorf("at %v\n> %s\n%s\nwant:\n%s", s.now.Sub(s.started), command, got, want)
				}
			}
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// script is a machine, and all that surrounds it.
type script struct {
	*machine
	t       *testing.T
	now     time.Time
	gcmDown bool
	request cluster.ScaleRequest
	outputs []string
}

func newScript(t *testing.T) *script {
	s := &script{t: t, now: time.Unix(1e9, 0)}
	wall := func() time.Time { return s.now.Add(time.Hour) }
	config := Config{
		Clock:          wall,
		Open:           func(x bsonproto.Exchange) { s.printf("open %d", x.ID) },
		Hosts:          func() (int, bool) { return 3, !s.gcmDown },
		RequestScaling: s.requestScaling,
		Record: func(e bsonproto.Event) {
			s.printf("event: %s", e.Text)
			if e.Kind != bsonproto.EventMove || e.Queue != "q" || !e.Time.Equal(wall()) {
				t.Errorf("got %+v, want a move in q at %v", e, wall())
			}
		},
	}
	s.machine = newMachine(config,
		func(frames ...[]byte) { s.printf("plain publishers: %s", frames[0]) },
		func(frames ...[]byte) { s.printf("plain subscribers: %s", frames[0]) }, s.now)
	return s
}

func (s *script) printf(format string, args ...any) {
	s.outputs = append(s.outputs, fmt.Sprintf(format, args...))
}

// requestScaling prints a request only if it differs from the previous one.
func (s *script) requestScaling(request *cluster.ScaleRequest) {
	before := s.request
	s.request = *cmp.Or(request, new(cluster.ScaleRequest))
	switch {
	case s.request == before:
	case request == nil:
		s.printf("request withdrawn")
	default:
		s.printf("request for %s r%d, retire %d: %s", request.Queue, request.Revision, request.Retire, request.Reason)
	}
}

// scriptSession prints the notices that a Go client gets, but for the empty one of each tick.
type scriptSession struct {
	script *script
	name   string
}

func (c scriptSession) Send(frames ...[]byte) error {
	var notice wire.Notice
	must(c.script.t, bsonproto.Unmarshal(frames[0], &notice))
	switch {
	case notice.Queue != nil:
		c.script.printf("%s: queue r%d", c.name, notice.Queue.Revision)
	case notice.Assigned != 0:
		c.script.printf("%s: use %d", c.name, notice.Assigned)
	case notice.Unsure:
		c.script.printf("%s: unsure", c.name)
	}
	return nil
}

func (s *script) run(words []string) {
	words = append(words, "", "")
	session, args := scriptSession{s, words[1]}, words[1:len(words)-2]
	id, _, _ := strings.Cut(words[1], "/")
	switch words[0] {
	case "queue":
		s.update(parseQueue(s.t, s.table.queue.Revision+1, args...), s.now)
	case "report":
		s.report(parseReport(s.t, args...), s.now)
	case "publisher":
		s.join(session, wire.Hello{Service: wire.MonitorPublisher, Client: id, Epoch: number(s.t, words[2])}, s.now)
	case "subscriber":
		s.join(session, wire.Hello{Service: wire.MonitorSubscriber, Client: id}, s.now)
	case "uses":
		s.publisherUses(session, id, number(s.t, words[2]))
	case "leave":
		s.leave(session, id)
	case "ask":
		x, _ := s.table.assign(id, true, s.now)
		s.printf("reply %q", x.Front)
	case "tick":
		s.now = s.now.Add(time.Second)
		s.tick(s.now)
	case "wait":
		d, err := time.ParseDuration(words[1])
		must(s.t, err)
		s.now = s.now.Add(d)
	case "gcm":
		s.gcmDown = words[1] == "down"
	default:
		s.t.Fatalf("unknown command %q", words[0])
	}
}

// number reads "" as 0.
func number(t *testing.T, text string) int64 {
	n, err := strconv.ParseInt(cmp.Or(text, "0"), 10, 64)
	must(t, err)
	return n
}

func parseQueue(t *testing.T, revision int64, words ...string) bsonproto.Queue {
	q := bsonproto.Queue{Name: "q", Revision: revision}
	for _, word := range words {
		switch name, value, _ := strings.Cut(word, "="); name {
		case "backs":
		case "durable":
			q.Storage = new(bsonproto.Storage)
		case "gone":
			q.GoneFronts = append(q.GoneFronts, value)
		case "publishers":
			q.Rules = &bsonproto.Rules{Queue: &bsonproto.QueueRule{Producers: int(number(t, value))}}
		default:
			epoch, state, _ := strings.Cut(word, ":")
			x := bsonproto.Exchange{
				ID: int(number(t, epoch)), Epoch: number(t, epoch), Front: "f" + epoch,
				State: cmp.Or(bsonproto.ExchangeState(state), bsonproto.ExchangeRunning),
			}
			if slices.Contains(words, "backs") {
				x.Back = "b" + epoch
			}
			q.Exchanges = append(q.Exchanges, x)
		}
	}
	return q
}

func parseReport(t *testing.T, words ...string) cluster.Report {
	r := cluster.Report{Epoch: number(t, words[0]), Open: true}
	for _, word := range words[1:] {
		switch name, value, _ := strings.Cut(word, "="); name {
		case "warming":
			r.Open = false
		case "plain":
			r.PlainSubscribers = int(number(t, value))
			r.Stats.Subscribers += r.PlainSubscribers
		case "go":
			r.Stats.Subscribers += int(number(t, value))
		default:
			id, plain := strings.CutPrefix(name, "+")
			r.Stats.BusiestPublishers = append(r.Stats.BusiestPublishers, bsonproto.PublisherStats{ID: id, Plain: plain, BytesPerSecond: number(t, value) * 1e6})
		}
	}
	return r
}
