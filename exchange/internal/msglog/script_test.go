package msglog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/delays"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/testkit/faultfs"
	"github.com/roq-go/roq/internal/testkit/script"
)

// fakeReplica is a Raft group of one that commits only when the script says so.
type fakeReplica struct {
	*script.Script
	log     *commitlog.Log
	machine replica.StateMachine

	mu         sync.Mutex
	leadership replica.Leadership
	proposed   []replica.Proposal
}

func (r *fakeReplica) Run(ctx context.Context) error {
	<-ctx.Done()
	r.lead(0)
	return nil
}

func (r *fakeReplica) Propose(leadership replica.Leadership, p replica.Proposal) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if leadership != r.leadership {
		return ErrNotLeader
	}
	r.proposed = append(r.proposed, p)
	return nil
}

func (r *fakeReplica) AwaitCapacity(context.Context, replica.Leadership) error     { return nil }
func (r *fakeReplica) ConfirmLeadership(context.Context, replica.Leadership) error { return nil }
func (r *fakeReplica) Log() *commitlog.Log                                         { return r.log }
func (r *fakeReplica) TrimForFullDisk(offset int64)                                { r.Printf("free the disk up to %d", offset) }
func (r *fakeReplica) IsInHole(int64) bool                                         { return false }
func (r *fakeReplica) AwaitRepair(context.Context, error)                          {}
func (r *fakeReplica) Fail(err error)                                              { r.Printf("the replica fails: %v", err) }

// Trim is called with the store's lock held.
func (r *fakeReplica) Trim(offset int64) {
	needed := cmp.Or(uint64(r.machine.(stateMachine).state.firstNeeded()), r.log.Last().Index+1)
	r.Must(r.log.Trim(offset, needed-1))
}

// lead begins or ends a leadership. What was not committed is lost.
func (r *fakeReplica) lead(leadership replica.Leadership) {
	r.takeProposed()
	r.mu.Lock()
	r.leadership = leadership
	r.mu.Unlock()
	r.machine.Lead(leadership)
}

func (r *fakeReplica) takeProposed() (proposed []replica.Proposal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	proposed, r.proposed = r.proposed, nil
	return proposed
}

// world is a store, and all that a script has connected to it.
type world struct {
	*script.Script
	store   *Store
	replica *fakeReplica
	stop    func()

	begin       time.Time
	skew        atomic.Int64
	diskFull    atomic.Bool
	isQuiet     bool
	leaderships replica.Leadership
	sessions    map[string]*Session
	cursors     map[string]*Cursor
	// histories lists the random IDs of the histories, which the output calls h0, h1 and so on.
	histories []int64
}

// TestScripts runs the scripts in testdata. The commands are the cases of [world.execute].
func TestScripts(t *testing.T) {
	t.Parallel()
	script.Run(t, func(s *script.Script) func(script.Command) {
		w := &world{
			Script: s, begin: time.Now(), histories: []int64{firstHistory},
			sessions: map[string]*Session{}, cursors: map[string]*Cursor{},
		}
		w.open(w.newLog(), nil)
		s.Cleanup(func() { w.stop() })
		return w.execute
	})
}

func (w *world) newLog() *commitlog.Log {
	log, err := commitlog.Create("/log", commitlog.Point{}, commitlog.Options{FS: faultfs.New()})
	w.Must(err)
	return log
}

func (w *world) open(log *commitlog.Log, checkpoint []byte) {
	store, err := Open(Config{
		OpenReplica: func(machine replica.StateMachine) (Replica, error) {
			w.replica = &fakeReplica{Script: w.Script, log: log, machine: machine}
			return w.replica, machine.Restore(checkpoint)
		},
		Clock:  func() time.Time { return time.Now().Add(time.Duration(w.skew.Load())) },
		Memory: memory.NewBudget(1<<30, 1<<20),
		DiskFault: func() error {
			if w.diskFull.Load() {
				return errors.New("the disk is full")
			}
			return nil
		},
		OnHome:       func() {},
		OnMoveFailed: func(error) {},
		StartGroup:   func(g *Group) { w.Printf("start group %s", g.Config.Name) },
	})
	w.Must(err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- store.Run(ctx) }()
	w.store, w.stop = store, func() {
		cancel()
		w.Must(<-done)
	}
}

func (w *world) execute(c script.Command) {
	switch c.Name {
	case "configure":
		w.configure(c)
	case "lead":
		w.leaderships++
		w.replica.lead(w.leaderships)
	case "follow":
		w.replica.lead(0)
	case "commit":
		w.commit()
	case "settle": // It commits without output, for a new leader whose goroutines propose in any order.
		w.isQuiet = true
		w.commit()
		w.commit()
		w.isQuiet = false
	case "wait": // Whatever is proposed meanwhile commits.
		for end := time.Now().Add(w.Duration(c.Words[0])); time.Now().Before(end); {
			time.Sleep(250 * time.Millisecond)
			w.commit()
		}
	case "align": // It starts afresh, so that maintenance falls at the same times in every run, and between two commits.
		time.Sleep(clock.UntilTick(0) + 100*time.Millisecond)
		w.stop()
		w.begin = time.Now().Truncate(time.Microsecond)
		w.open(w.newLog(), nil)
	case "step-clock":
		w.skew.Add(int64(w.Duration(c.Words[0])))
	case "disk":
		w.diskFull.Store(c.Words[0] == "full")
	case "fill-memory-for-ids": // Other queues take all but so many bytes.
		pool := w.store.config.Memory.Pool(memory.IDs)
		pool.Count(pool.Left() - w.Int(c.Options["but"]))
	case "take-memory-for-reads": // A negative size gives it back.
		w.store.config.Memory.Pool(memory.Scratch).Count(w.Int(c.Words[0]))
	case "restart":
		w.stop()
		w.open(w.replica.log, w.replica.machine.Checkpoint())
	case "salvage":
		w.salvage(c)
	case "join":
		w.join(c)
	case "join-later": // It needs a commit.
		go w.join(c)
	case "leave":
		w.sessions[c.Words[0]].Leave()
	case "append":
		go w.append(c)
	case "append-plain":
		go func() { w.printResult("plain", w.store.AppendPlain(w.Context(), w.batch(c.Words, c), 0)) }()
	case "flush":
		go func() { w.printResult("flush", w.store.Flush(w.Context())) }()
	case "subscribe":
		go w.subscribe(c)
	case "read":
		w.read(w.cursors[c.Words[0]])
	case "batch-from":
		batch, err := w.store.BatchFrom(w.Int(c.Words[0]))
		w.printResult(keys(batch), err)
	case "purge":
		go func() {
			count, err := w.store.Purge(w.Context(), w.Int(c.Words[0]))
			w.printResult(fmt.Sprint("purged ", count), err)
		}()
	case "purge-delayed":
		go func() {
			count, err := w.store.PurgeDelayed(w.Context())
			w.printResult(fmt.Sprint("purged ", count), err)
		}()
	case "expire":
		for _, offset := range c.Words {
			w.store.CountExpired(w.Int(offset))
		}
	case "status":
		w.status()
	case "measure":
		go func() {
			end, excess, err := w.store.Measure(w.Context(), w.limits(c))
			w.printResult(fmt.Sprintf("end %d, excess %d", end, excess), err)
		}()
	case "free-space":
		w.Must(w.store.FreeSpace())
	case "resume":
		state, err := w.group(c.Words[0]).Resume()
		w.Must(err)
		w.Printf("cursor %d, jobs %v", state.Cursor, slices.Sorted(maps.Keys(state.Jobs)))
	case "name":
		go w.requestName(c)
	case "names":
		w.printNames()
	case "progress":
		w.progress(c)
	default:
		w.Fatalf("unknown command %q", c.Name)
	}
}

func (w *world) printResult(what string, err error) { w.Printf("%s: %v", what, cmp.Or[any](err, "ok")) }

func list(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}

func (w *world) limits(c script.Command) bsonproto.Storage {
	limits := bsonproto.Storage{
		MaxBytes:     cmp.Or(w.Int(c.Options["max-bytes"]), 1<<30),
		MaxAgeMillis: cmp.Or(w.Duration(c.Options["max-age"]), 24*time.Hour).Milliseconds(),
	}
	if slices.Contains(c.Words, "refuse-new") {
		limits.WhenFull = bsonproto.RefuseNew
	}
	return limits
}

// configure takes groups as NAME or NAME@OFFSET. The ID of the group "a" is 1, and so on.
func (w *world) configure(c script.Command) {
	settings := Settings{
		Storage: w.limits(c), Epoch: 1, Level: int(cmp.Or(w.Int(c.Options["level"]), 2)),
		Running: !slices.Contains(c.Words, "stopped"), Sealed: slices.Contains(c.Words, "sealed"), Revision: w.Int(c.Options["revision"]),
	}
	for _, text := range list(c.Options["groups"]) {
		name, start, hasStart := strings.Cut(text, "@")
		group := bsonproto.Group{ID: int64(name[0]-'a') + 1, Name: name}
		if hasStart {
			group.Starts = append(group.Starts, bsonproto.End{Epoch: 1, Offset: w.Int(start)})
		}
		settings.Groups = append(settings.Groups, group)
	}
	if window := w.Duration(c.Options["dedupe-window"]); window > 0 {
		settings.ID, settings.Queue = 1, bsonproto.Queue{Keyed: &bsonproto.Keyed{DedupeWindowMillis: window.Milliseconds()}, Keys: new(keyspace.NewMap(1))}
	}
	settings.Subscribers = namedSubscribersOf(c.Options["names"])
	w.store.Configure(settings)
}

func (w *world) commit() {
	synctest.Wait()
	for _, p := range w.replica.takeProposed() {
		entries := []commitlog.Entry{{
			Index: w.replica.log.Last().Index + 1, Term: 1, Type: replica.TypeProposal, Count: p.Count, Time: p.Time, Data: p.Data,
		}}
		w.Must(w.replica.log.Append(entries))
		text := w.describe(p.Data)
		if !w.isQuiet {
			w.Printf("%d: %s", entries[0].Index, text)
		}
		w.Must(w.replica.machine.Apply(entries[0]))
		synctest.Wait()
	}
}

func (w *world) describe(data []byte) string {
	r, err := record.Decode(data)
	w.Must(err)
	switch r := r.(type) {
	case record.Delay:
		update, err := delays.ParseUpdate(r.Update)
		w.Must(err)
		return fmt.Sprintf("Delay %s of publisher %d: count %+d, from %d", keys(r.Batch), r.Publisher, update.Count, update.From)
	case record.Messages:
		if r.Released != nil {
			return fmt.Sprintf("Release %s at %v", keys(r.Batch), time.UnixMicro(r.SentMicros).Sub(w.begin).Truncate(time.Second))
		}
		return fmt.Sprintf("Messages %s of publisher %d from %d", keys(r.Batch), r.Publisher, r.First)
	case record.History:
		w.histories = append(w.histories, r.ID)
		return "History " + w.historyName(r.ID)
	case record.IDs:
		return w.describeIDs(r)
	case record.Name:
		return w.describeNames(r)
	case record.Lag:
		return fmt.Sprint("Lag of ", time.Duration(r.LogMicros-r.WallMicros)*time.Microsecond)
	case record.Progress:
		return fmt.Sprintf("Progress of group %d", r.Group)
	default:
		return fmt.Sprintf("%s %+v", strings.TrimPrefix(fmt.Sprintf("%T", r), "record."), r)
	}
}

func (w *world) historyName(id int64) string {
	if id == 0 {
		return "none"
	}
	return fmt.Sprint("h", slices.Index(w.histories, id))
}

func (w *world) batch(keys []string, c script.Command) (batch message.Batch) {
	for _, key := range keys {
		key, id, _ := strings.Cut(key, "#")
		attributes := message.Attributes{Delay: w.Duration(c.Options["delay"]), ID: []byte(id)}
		batch.AppendWith(attributes.AppendBlock(nil), []byte(key), nil, make([]byte, w.Int(c.Options["size"])))
	}
	return batch
}

func keys(batch message.Batch) string {
	var all []string
	var r message.Reader
	r.Reset(batch)
	for r.Next() {
		all = append(all, string(r.Key()))
	}
	return fmt.Sprint(all)
}

// join connects as the publisher that claims the ID "id" (default 1), and owns that plus 100. It prints
// each confirm that differs from the last.
func (w *world) join(c script.Command) {
	name, id := c.Words[0], uint64(cmp.Or(w.Int(c.Options["id"]), 1))
	hello := wire.Hello{Next: w.Int(c.Options["next"]), Resend: slices.Contains(c.Words, "resend")}
	for _, text := range list(c.Options["fences"]) {
		epoch, offset, _ := strings.Cut(text, ":")
		hello.Fences = append(hello.Fences, wire.EpochOffset{Epoch: w.Int(epoch), Offset: w.Int(offset)})
	}
	hello.Level = level.Current
	if after := c.Options["confirms-after"]; after != "" {
		hello.From, hello.Offset = wire.FromOffset, w.Int(after)
	}
	var last wire.ConfirmFrame
	session, welcome, err := w.store.Join(wire.PublisherID{Chosen: id, UserBound: id + 100}, hello)
	if err == nil {
		err = session.Start(w.Context(), hello, func(f wire.Frame) {
			if f.Kind == wire.Duplicates {
				w.printDuplicates(name, f.Duplicates())
			}
			if f.Kind != wire.Confirm {
				return
			}
			confirm := f.Confirm()
			if confirm.Next != last.Next || confirm.Offset != last.Offset {
				last = confirm
				w.Printf("%s is confirmed before %d, at offset %d", name, confirm.Next, confirm.Offset)
			}
		})
	}
	if err != nil {
		w.Printf("refused: %v", err)
		return
	}
	w.sessions[name] = session
	w.Printf("known: %v", welcome.Known)
}

func (w *world) append(c script.Command) {
	session := w.sessions[c.Words[0]]
	frame := wire.BatchFrame{First: w.Int(c.Options["first"]), Batch: w.batch(c.Words[1:], c)}
	var proposed bool
	var err error
	if c.Options["delay"] != "" {
		proposed, err = session.Delay(w.Context(), frame)
	} else {
		proposed, err = session.Append(w.Context(), frame, 0)
	}
	switch refusal, _ := errors.AsType[wire.RefusalFrame](err); {
	case refusal.Full:
		w.Printf("refused at offset %d: %v", refusal.Offset, err)
	case err != nil:
		w.Printf("failed: %v", err)
	case !proposed:
		w.Printf("dropped as a resend")
	}
}

// subscribe starts now, or at an offset (in a history), a time since the script began, or a time ago.
func (w *world) subscribe(c script.Command) {
	hello := wire.Hello{Offset: w.Int(c.Options["offset"]), Ago: w.Duration(c.Options["ago"])}
	if c.Options["offset"] != "" {
		hello.From = wire.FromOffset
	}
	if name := c.Options["history"]; name != "" {
		hello.History = w.histories[w.Int(name[1:])]
	}
	if since := c.Options["time"]; since != "" {
		hello.From, hello.Time = wire.FromTime, w.begin.Add(w.Duration(since)).UnixMicro()
	}
	cursor, welcome, err := w.store.Subscribe(w.Context(), hello)
	if err != nil {
		w.Printf("refused: %v", err)
		return
	}
	w.cursors[c.Words[0]] = cursor
	w.Printf("at %d in history %s, rewound %d, trimmed %v", welcome.Offset, w.historyName(welcome.History), welcome.Rewound, welcome.Trimmed)
}

// read prints all that a cursor has now.
func (w *world) read(cursor *Cursor) {
	for ended := false; !ended; {
		ctx, cancel := context.WithTimeout(w.Context(), time.Nanosecond)
		items, err := cursor.Next(ctx, nil)
		w.Must(err)
		ended = ctx.Err() != nil
		cancel()
		for _, item := range items {
			switch item.Kind {
			case wire.Messages:
				w.Printf("messages %s up to %d, stored at %v", keys(item.Messages().Batch), item.Messages().Offset,
					time.UnixMicro(item.StoredMicros).Sub(w.begin))
			case wire.History:
				w.Printf("history %s after %d", w.historyName(item.History().ID), item.History().Offset)
			case wire.Mark:
				w.Printf("mark %+v", item.Mark())
			case wire.Fence:
				w.Printf("fence %+v", item.Fence())
			case wire.End:
				w.Printf("end at %d", item.End().Offset)
				ended = true
			}
		}
		cursor.ReleaseItems()
	}
}

func (w *world) status() {
	status := w.store.Status()
	w.Printf("holds %d messages, leads: %v", status.Messages, status.Leads)
	if status.Delayed+status.Expired > 0 {
		w.Printf("%d delayed, %d expired", status.Delayed, status.Expired)
	}
	if status.RememberedIDs+status.Duplicates > 0 {
		w.Printf("%d IDs, %d duplicates", status.RememberedIDs, status.Duplicates)
	}
	if status.Full != "" {
		w.Printf("full: %s", status.Full)
	}
	if status.End != nil {
		w.Must(w.store.AwaitClosed(w.Context()))
		w.Printf("closed at %d", *status.End)
	}
}

func (w *world) group(name string) *Group {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	groups := slices.Collect(maps.Values(w.store.leadership.groups))
	return groups[slices.IndexFunc(groups, func(g *Group) bool { return g.Config.Name == name })]
}

func (w *world) progress(c script.Command) {
	delta := jobs.Delta{Cursor: w.Int(c.Options["cursor"])}
	for _, offset := range list(c.Options["pending"]) {
		delta.Put = append(delta.Put, jobs.Job{Offset: w.Int(offset)})
	}
	for _, offset := range list(c.Options["done"]) {
		delta.Done = append(delta.Done, w.Int(offset))
	}
	group := w.group(c.Words[0])
	w.Must(group.Record([]jobs.Update{{Delta: delta}}))
	if _, all := group.Applied(); all {
		w.Fatal("the change counts as recorded before it is committed")
	}
	go func() {
		w.printResult("recorded", w.store.await(group.Context, func() bool { return group.unapplied == 0 }))
	}()
}

// salvage restarts from a copy of the log, up to the index "keep", without the entries "lose" and
// without a checkpoint.
func (w *world) salvage(c script.Command) {
	w.stop()
	old, log := w.replica.log, w.newLog()
	entries, err := old.Read(1, cmp.Or(uint64(w.Int(c.Options["keep"])), old.Last().Index)+1, 1<<30)
	w.Must(err)
	for _, index := range list(c.Options["lose"]) {
		e := &entries[w.Int(index)-1]
		e.Type, e.Data = replica.TypeLost, nil
	}
	w.Must(log.Append(entries))
	checkpoint, err := replayLog(log, nil, 0, func(int64) error { return nil })
	w.Must(err)
	w.open(log, checkpoint)
}
