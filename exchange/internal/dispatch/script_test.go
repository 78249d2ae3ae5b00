package dispatch

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/testkit/faultfs"
	"github.com/roq-go/roq/internal/testkit/script"
)

// world is the dispatchers of an Exchange with one replica, whose disk is in memory.
type world struct {
	*script.Script
	disk     *faultfs.FS
	budget   *memory.Budget
	skew     atomic.Int64
	groups   []bsonproto.Group
	maxBytes int64
	// written is the size of all records but messages.
	written atomic.Int64
	all     *Dispatchers
	stop    func()
	workers map[string]*worker
	// crowd takes up the memory budget.
	crowd memory.Lease
}

type countingReplica struct {
	*replica.Replica
	written *atomic.Int64
}

func (r countingReplica) Propose(leadership replica.Leadership, p replica.Proposal) error {
	if p.Count == 0 {
		r.written.Add(int64(len(p.Data)))
	}
	return r.Replica.Propose(leadership, p)
}

type worker struct {
	jobs.Worker
	group *Dispatcher
}

// TestScripts runs the scripts in testdata. The commands are the cases of [world.execute].
func TestScripts(t *testing.T) {
	t.Parallel()
	script.Run(t, func(s *script.Script) func(script.Command) {
		w := &world{Script: s, disk: faultfs.New(), budget: memory.NewBudget(256<<20, 1<<20), workers: map[string]*worker{}}
		w.crowd = w.budget.Pool(memory.HostTraffic).Lease()
		w.start(true)
		s.Cleanup(func() { w.stop() })
		return w.execute
	})
}

func (w *world) start(create bool) {
	log := slog.New(slog.DiscardHandler)
	transport := replica.NewTransport("host", func(string, []byte) bool { return false }, log)
	all := &Dispatchers{
		Clock: func() time.Time { return time.Now().Add(time.Duration(w.skew.Load())) }, Memory: w.budget,
		OnOutcome: func(o calls.Outcome) { w.Printf("outcome of %s: dead %v, %q", o.CallID, o.Dead, o.Body) },
	}
	store, err := msglog.Open(msglog.Config{
		OpenReplica: func(machine replica.StateMachine) (msglog.Replica, error) {
			r, err := replica.Open(replica.Config{
				RaftGroup: "q", Member: 1, Dir: "/q", Storage: commitlog.Options{FS: w.disk, Repairable: func() bool { return true }}, Create: create,
				Founders: []replica.Member{{ID: 1, Address: "host"}}, StateMachine: machine, Transport: transport,
			})
			return countingReplica{r, &w.written}, err
		},
		Clock: all.Clock, Memory: w.budget, DiskFault: func() error { return nil }, StartGroup: all.Start,
	})
	w.Must(err)
	all.Store, w.all = store, all
	w.configure()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- store.Run(ctx) }()
	w.stop = func() {
		cancel()
		w.Must(<-done)
		all.Wait()
		transport.Close()
	}
	for synctest.Wait(); !store.Status().Leads; synctest.Wait() {
		time.Sleep(time.Millisecond)
	}
}

func (w *world) configure() {
	w.all.Store.Configure(msglog.Settings{
		Storage: bsonproto.Storage{MaxBytes: cmp.Or(w.maxBytes, 1<<30), MaxAgeMillis: time.Minute.Milliseconds()},
		Level:   2, Groups: slices.Clone(w.groups), Revision: 100,
	})
}

func (w *world) execute(c script.Command) {
	switch c.Name {
	case "group":
		w.groups = append(w.groups, bsonproto.Group{
			ID: int64(len(w.groups) + 1), Name: c.Words[0], Prefixes: c.Words[1:],
			MaxAttempts: int(cmp.Or(w.Int(c.Options["attempts"]), 3)), AckTimeoutMillis: 10_000,
			Ordered: c.Options["order"] != "", HoldOnDead: c.Options["order"] == "hold-on-dead",
		})
		w.configure()
	case "set":
		g := &w.groups[slices.IndexFunc(w.groups, func(g bsonproto.Group) bool { return g.Name == c.Words[0] })]
		g.Paused, g.AllResults, g.DeadTo = slices.Contains(c.Words, "paused"), slices.Contains(c.Words, "all-results"), c.Options["dead-to"]
		g.MinBackoffMillis = w.Duration(c.Options["backoff"]).Milliseconds()
		g.MaxBackoffMillis = g.MinBackoffMillis
		w.configure()
	case "limit":
		w.maxBytes = w.Int(c.Words[0])
		w.configure()
	case "disk":
		w.Printf("%d MiB stored, %d MiB in updates; full: %q", (w.disk.Used()+1<<19)>>20, w.written.Load()>>20, w.all.Store.Status().Full)
	case "oldest":
		w.Printf("%v", time.Duration(w.all.Stats()[0].OldestMillis)*time.Millisecond)
	case "remove-groups":
		w.groups = nil
		w.configure()
	case "publish":
		var batch message.Batch
		var block []byte
		if ttl := w.Duration(c.Options["ttl"]); ttl != 0 {
			block = (&message.Attributes{TTL: ttl}).AppendBlock(nil)
		}
		for _, key := range slices.Repeat(c.Words, int(max(w.Int(c.Options["times"]), 1))) {
			batch.AppendWith(block, []byte(key), []byte(c.Options["id"]), make([]byte, w.Int(c.Options["size"])))
		}
		w.Must(w.all.Store.AppendPlain(w.Context(), batch, 0))
	case "churn": // It publishes jobs that the worker does at once, one each second.
		worker := w.workers[c.Words[0]]
		offer := worker.Offer
		worker.group.Do(func(*jobs.Scheduler, int64) { worker.Offer = func(wire.OfferFrame) {} })
		for range w.Int(c.Words[1]) {
			var batch message.Batch
			batch.Append(nil, nil, make([]byte, w.Int(c.Options["size"])))
			w.Must(w.all.Store.AppendPlain(w.Context(), batch, 0))
			time.Sleep(time.Second)
			worker.group.Do(func(s *jobs.Scheduler, now int64) {
				var offset int64
				s.Assign(&worker.Worker, 1, now, func(m jobs.Message, _ int64) { offset = m.Offset })
				s.Ack(offset, nil)
			})
		}
		worker.group.Do(func(*jobs.Scheduler, int64) { worker.Offer = offer })
	case "wait":
		time.Sleep(w.Duration(c.Words[0]))
	case "step-clock":
		w.skew.Add(int64(w.Duration(c.Words[0])))
	case "restart":
		w.stop()
		w.start(false)
	case "stats":
		w.Printf("the log holds %d", w.all.Store.Status().Messages)
		for _, g := range w.all.Stats() {
			w.Printf("%s: waiting %d, in flight %d, dead %d, workers %d", g.Name, g.Waiting, g.InFlight, g.Dead, g.Workers)
			if g.HeldKeys > 0 {
				w.Printf("held keys: %d", g.HeldKeys)
			}
		}
	case "purge-queue":
		w.Must(w.all.Purge(w.Context(), w.Int(c.Words[0])))
	case "use-all-memory":
		w.crowd.Set(int(w.budget.Shared()))
	case "free-memory":
		w.crowd.Release()
	case "join", "dead", "retry", "purge", "purge-waiting", "rewind", "memory", "ask":
		if group, err := w.all.Find(w.Context(), c.Words[0]); err != nil {
			w.Printf("%v", err)
		} else {
			w.executeForGroup(group, c)
		}
	default:
		worker := w.workers[c.Words[0]]
		worker.group.Do(func(s *jobs.Scheduler, now int64) { w.executeForWorker(s, &worker.Worker, now, c) })
	}
}

func (w *world) executeForGroup(group *Dispatcher, c script.Command) {
	switch c.Name {
	case "join":
		name := c.Words[1]
		worker := &worker{group: group}
		worker.Free, worker.Offer = w.Int(c.Options["free"]), func(o wire.OfferFrame) { w.Printf("%s is offered %d", name, o.Jobs) }
		if group.Settings().Ordered { // How its offers are divided depends on when rounds end.
			worker.Offer = func(wire.OfferFrame) {}
		}
		worker.Recorded = func(int64) {}
		w.workers[name] = worker
		group.Do(func(s *jobs.Scheduler, _ int64) { s.Join(&worker.Worker) })
	case "dead":
		_, err := group.ReadDead(w.Context(), w.budget.Pool(memory.Outgoing), w.Int(c.Options["after"]), 100, func(m jobs.Message, attempts int64) {
			w.Printf("job %d %s, after %d attempts: %s", m.Offset, key(m), attempts, m.Error)
		})
		w.Must(err)
	case "retry", "purge", "purge-waiting":
		action, chosen := wire.Action(c.Name), []int64(nil)
		for _, word := range c.Words[1:] {
			action, chosen = wire.Action(c.Name+"-chosen"), append(chosen, w.Int(word))
		}
		count, err := group.Steer(action, chosen)
		w.Must(err)
		synctest.Wait()
		w.Printf("%s: %d", action, count)
	case "rewind":
		offset, release := group.Hold(w.Int(c.Words[1]))
		defer release()
		w.Printf("to %d", offset)
		w.Must(group.Rewind(offset))
	case "memory":
		usage := w.budget.Usage()[memory.Jobs]
		group.inspect(func(*jobs.Scheduler, int64) {
			w.Printf("%s: %d KiB, large: %d KiB", usage.Name, usage.Bytes>>10, group.ahead.largeBytes>>10)
		})
	case "ask":
		group.Ask()
	}
	w.Must(group.Commit())
}

func (w *world) executeForWorker(s *jobs.Scheduler, worker *jobs.Worker, now int64, c script.Command) {
	if c.Name == "leave" {
		worker.HungUp = slices.Contains(c.Words, "hung-up")
		s.Leave(worker, now)
		return
	}
	switch n := w.Int(c.Words[1]); c.Name {
	case "take":
		worker.Free = 0
		s.Assign(worker, n, now, func(m jobs.Message, attempt int64) {
			if m.Dead {
				w.Printf("job %d %s, dead: %s", m.Offset, key(m), m.Error)
			} else {
				w.Printf("job %d %s, attempt %d", m.Offset, key(m), attempt)
			}
		})
	case "ack":
		s.AckAttempt(worker, n, w.Int(c.Options["attempt"]), []byte(c.Options["result"]))
	case "nack":
		kinds := map[string]wire.NackKind{"fatal": wire.Fatal, "not-started": wire.NotStarted, "reported": wire.Reported}
		s.Nack(worker, wire.NackFrame{
			Offset: n, Attempt: w.Int(c.Options["attempt"]), Kind: kinds[c.Options["kind"]],
			Reason: []byte(c.Options["reason"]), DelayMicros: w.Duration(c.Options["delay"]).Microseconds(),
		}, now)
	case "extend":
		s.Extend(worker, n, now)
	default:
		w.Errorf("unknown command %q", c.Name)
	}
}

func key(m jobs.Message) string {
	var r message.Reader
	r.Reset(message.Batch{Bytes: m.Bytes})
	if !r.Next() || r.More() {
		return "that is not one message"
	}
	return string(r.Key())
}
