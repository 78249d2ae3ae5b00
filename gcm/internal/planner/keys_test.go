package planner

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/level"
)

// keyedRig is a keyed queue on three hosts, which report what a test says.
type keyedRig struct {
	t *testing.T
	View
	// leaderless has the IDs of the Exchanges without a leader, and stuck is what a move's target reports.
	leaderless map[int]bool
	stuck      string
	homes      []cluster.HomeReport
	full       map[int]string
	requests   []cluster.ScaleRequest
}

func newKeyedRig(t *testing.T, exchanges int) *keyedRig {
	r := &keyedRig{t: t, leaderless: map[int]bool{}}
	r.State = &cluster.State{Level: level.Current, Hosts: map[string]*cluster.Host{}}
	for _, id := range []string{"A", "B", "C"} {
		r.State.Hosts[id] = &cluster.Host{ID: id, Name: id}
	}
	r.must(state.Change{CreateQueue: &state.CreateQueue{
		Queue: "q", QueueID: "Q", Host: "A", Others: []string{"B", "C"}, Storage: &bsonproto.Storage{Replicas: 3}, Keyed: new(bsonproto.Keyed),
	}})
	for range exchanges - 1 {
		r.add("")
		r.settle()
	}
	return r
}

func (r *keyedRig) queue() *cluster.Queue { return r.State.Queues.Get("q") }

// try applies a change, and lets the planner answer the hosts' reports.
func (r *keyedRig) try(c state.Change) error {
	next, err := state.Apply(r.State, c)
	if err == nil {
		r.State = next
		r.decide(false)
	}
	return err
}

func (r *keyedRig) must(c state.Change) {
	r.t.Helper()
	if err := r.try(c); err != nil {
		r.t.Fatal(err)
	}
}

func (r *keyedRig) decide(sweep bool) {
	for before := (*cluster.State)(nil); before != r.State; {
		r.Connected, before = map[string]HostReport{}, r.State
		for host := range r.State.Hosts {
			beat := cluster.Heartbeat{Applied: r.State.Revision, Homes: r.homes, ScaleRequests: r.requests}
			for _, x := range r.queue().Exchanges {
				member := x.Replicas[slices.IndexFunc(x.Replicas, func(r cluster.Replica) bool { return r.Host == host })].Member
				beat.Starts = append(beat.Starts, cluster.Start{Queue: "q", QueueID: "Q", ID: x.ID, Epoch: x.Epoch})
				beat.Replicas = append(beat.Replicas, cluster.ReplicaReport{Queue: "q", Member: member})
				beat.Troubles = append(beat.Troubles, cluster.Trouble{Member: member, Leaderless: r.leaderless[x.ID], StuckMove: r.stuck, Full: r.full[x.ID]})
			}
			r.Connected[host] = HostReport{}.WithHeartbeat(beat)
		}
		r.State, _ = state.Apply(r.State, state.Change{Batch: append([]state.Change{}, Decide(r.View, sweep)...)}) // A batch never fails.
	}
}

func (r *keyedRig) add(host string) {
	r.t.Helper()
	change, err := r.Grow(r.queue(), host, cluster.Purpose{Reason: "more"})
	if err != nil {
		r.t.Fatal(err)
	}
	r.must(change)
}

func (r *keyedRig) remove(id int) error {
	return r.try(r.ScaleIn(r.queue(), id, cluster.Purpose{Reason: "fewer"}))
}

func (r *keyedRig) discard(id int) error {
	return r.try(state.Change{Retire: &state.Retire{Queue: "q", ID: id, Discard: true}})
}

func (r *keyedRig) reportHome(id int, version int64, keys bsonproto.KeyRange) {
	r.homes = append(r.homes, cluster.HomeReport{QueueID: "Q", Exchange: id, Version: version, Keys: keys})
	r.decide(false)
}

func (r *keyedRig) takeOver() {
	next := keyspace.Finish(*r.queue().Keys)
	r.homes = nil
	r.reportHome(r.queue().Keys.Move.Target, next.Version, keyspace.RangeOf(next, r.queue().Keys.Move.Target))
}

func (r *keyedRig) settle() {
	for r.queue().Keys.Move != nil {
		r.takeOver()
	}
}

// expect takes each home as "ID:percent", and then the move as "source>target:percent".
func (r *keyedRig) expect(want string) {
	r.t.Helper()
	var parts []string
	for _, h := range r.queue().Keys.Homes {
		parts = append(parts, fmt.Sprintf("%d:%.0f", h.Exchange, 100*keyspace.Share(h.KeyRange)))
	}
	if move := r.queue().Keys.Move; move != nil {
		parts = append(parts, fmt.Sprintf("%d>%d:%.0f", move.Source, move.Target, 100*keyspace.Share(move.KeyRange)))
	}
	if got := strings.Join(parts, " "); got != want {
		r.t.Fatalf("got %s, want %s", got, want)
	}
}

func (r *keyedRig) expectText(got, want string) {
	r.t.Helper()
	if got != want {
		r.t.Errorf("got  %s\nwant %s", got, want)
	}
}

func (r *keyedRig) lastEvent() string { return r.State.Events[len(r.State.Events)-1].Event.Text }

func (r *keyedRig) health() string {
	described := r.Describe(r.queue())
	return fmt.Sprintf("%s: %s", described.Health, described.Reason)
}

// load gives an Exchange's range slices of equal width, with these rates.
func (r *keyedRig) load(id int, rates ...float64) {
	keys := keyspace.RangeOf(*r.queue().Keys, id)
	load, width := &bsonproto.KeyLoad{KeyRange: keys}, (keys.To-keys.From)/int64(len(rates))
	for i, rate := range rates {
		from := keys.From + int64(i)*width
		load.Slices = append(load.Slices, bsonproto.KeySlice{KeyRange: bsonproto.KeyRange{From: from, To: from + width}, BytesPerSecond: rate})
	}
	r.Stats = map[string][]bsonproto.ExchangeStats{"q": append(r.Stats["q"], bsonproto.ExchangeStats{ID: id, Keys: load})}
}

func TestASplitHalvesTheLoadOrElseTheWidestRange(t *testing.T) {
	t.Parallel()
	r := newKeyedRig(t, 3)
	r.expect("1:25 3:25 2:50")
	r.load(1, 4, 3, 1, 1)
	r.load(2, 0, 0, 0, 100) // This is one key, which no split would help.
	r.add("")
	r.expect("1:25 3:25 2:50 1>4:6")
	r.expectText(r.lastEvent(), "splitting Exchange 1, which hands 6% of the keys and 44% of its load to Exchange 4: more")
	r.settle()
	r.add("") // No Exchange has reported since.
	r.expect("4:6 1:19 3:25 2:50 1>5:12")
}

func TestAMergeGoesToTheLighterNeighbourThatStaysAndHasALeader(t *testing.T) {
	t.Parallel()
	for want, prepare := range map[string]func(*keyedRig){
		"3>2:25": func(*keyedRig) {},
		"3>1:25": func(r *keyedRig) { r.leaderless[2] = true },
	} {
		r := newKeyedRig(t, 3)
		r.load(1, 9)
		r.load(2, 5)
		prepare(r)
		r.must(r.ScaleIn(r.queue(), 3, cluster.Purpose{Reason: "fewer"}))
		r.expect("1:25 3:25 2:50 " + want)
		r.expectText(r.lastEvent(), "merging Exchange 3, with 25% of the keys, into Exchange "+want[2:3]+": fewer")
	}
}

func TestAMonitorsRequestIsGrantedIfItsExchangesCanServeIt(t *testing.T) {
	t.Parallel()
	shift := &bsonproto.KeyMove{KeyRange: bsonproto.KeyRange{From: bsonproto.KeyPoints / 2, To: bsonproto.KeyPoints / 10 * 6}, Source: 2, Target: 3}
	for _, c := range []struct {
		request          cluster.ScaleRequest
		leaderless, full int
		want             string
	}{
		{cluster.ScaleRequest{Partner: 3}, 1, 3, " 3>4:12"}, {cluster.ScaleRequest{Partner: 3}, 3, 0, ""},
		{cluster.ScaleRequest{Retire: 3, Partner: 2}, 0, 0, " 3>2:25"}, {cluster.ScaleRequest{Retire: 3, Partner: 2}, 2, 0, ""},
		{cluster.ScaleRequest{Retire: 3, Partner: 2}, 0, 2, ""}, {cluster.ScaleRequest{Retire: 3, Partner: 2}, 0, 3, ""},
		{cluster.ScaleRequest{Move: shift}, 0, 2, " 2>3:10"}, {cluster.ScaleRequest{Move: shift}, 0, 3, ""},
	} {
		r := newKeyedRig(t, 3)
		c.request.Queue, c.request.Revision = "q", r.queue().Revision
		r.leaderless[c.leaderless], r.full, r.requests = true, map[int]string{c.full: "no room"}, []cluster.ScaleRequest{c.request}
		r.decide(false)
		r.expect("1:25 3:25 2:50" + c.want)
		if c.want == "" && r.queue().Revision != c.request.Revision {
			t.Errorf("%+v has changed the queue", c)
		}
	}
}

func TestNoMoveBeginsWithoutALeader(t *testing.T) {
	t.Parallel()
	r := newKeyedRig(t, 3)
	r.leaderless[2] = true
	r.must(r.ScaleIn(r.queue(), 2, cluster.Purpose{}))
	r.expect("1:25 3:25 2:50")
	const noLeader = "it has no leader: its replicas have not elected one"
	r.expectText(r.KeysPending(r.queue(), r.queue().Exchanges[1]), "Exchange 2 is unavailable: "+noLeader)
	r.expectText(r.health(), "unavailable: Exchange 2: "+noLeader+"; 50% of the keys take no messages")
	r.leaderless[4] = true
	r.add("")
	r.expect("1:25 3:25 2:50")
	r.leaderless[4] = false
	r.decide(false)
	r.expect("1:25 3:25 2:50 1>4:12")
}

func TestAStuckMoveShowsInTheHealth(t *testing.T) {
	t.Parallel()
	r := newKeyedRig(t, 1)
	r.add("")
	r.expectText(r.health(), "ok: it takes messages")
	const isStuck = "the move of 50% of the keys from Exchange 1 to Exchange 2 is stuck: "
	r.stuck = "no route"
	r.decide(false)
	r.expectText(r.health(), "degraded: "+isStuck+"no route")
	r.expectText(r.KeysPending(r.queue(), r.queue().Exchanges[1]), isStuck+"no route")
	r.stuck, r.leaderless[2] = "", true
	r.decide(false)
	const waits = "unavailable: Exchange 2: it has no leader: its replicas have not elected one; " + isStuck + "it waits for Exchange 2; "
	r.expectText(r.health(), waits+"all keys still take messages")
	r.reportHome(1, 2, bsonproto.KeyRange{To: bsonproto.KeyPoints / 2})
	r.expectText(r.health(), waits+"50% of the keys take no messages")
}

func TestAMapThatIsBehindTheLogsOvertakesThem(t *testing.T) {
	t.Parallel()
	const quarter = bsonproto.KeyPoints / 4
	r := newKeyedRig(t, 2)
	r.reportHome(1, 7, bsonproto.KeyRange{To: quarter})
	r.add("")
	r.expect("1:50 2:50")
	r.reportHome(2, 7, bsonproto.KeyRange{From: quarter, To: 4 * quarter})
	r.decide(true)
	r.expect("1:25 2:75 2>3:38")
	r.settle()

	r.leaderless[2] = true
	r.reportHome(1, 20, bsonproto.KeyRange{})
	r.decide(true)
	if version := r.queue().Keys.Version; version != 9 || !strings.Contains(r.health(), "older than the Exchanges' logs") {
		t.Errorf("the version is %d, and the health %s", version, r.health())
	}
	r.leaderless[2] = false
	r.decide(true)
	r.expect("1:25 2:38 3:38")
	r.expectText(r.lastEvent(), "raised the key map from version 9 to 21, with its own ranges: it was older than the Exchanges' logs")
}

func TestAnyCommandsEndInASoundMap(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		r, random := newKeyedRig(t, 2), rand.New(rand.NewPCG(seed, 0))
		for range 60 {
			q := r.queue()
			// A refusal, as of the last Exchange's removal, is a sound outcome too.
			switch id := q.Exchanges[random.IntN(len(q.Exchanges))].ID; random.IntN(9) {
			case 0, 1:
				if q.Running {
					r.add("")
				}
			case 2, 3:
				_ = r.remove(id)
			case 4:
				_ = r.discard(id)
			case 5:
				r.leaderless = map[int]bool{id: true}
			case 6:
				_ = r.try(state.Change{StopQueue: &state.StopQueue{Queue: "q"}})
			default:
				_ = r.try(state.Change{StartQueue: &state.StartQueue{Queue: "q"}})
			}
			if r.queue().Keys.Move != nil && random.IntN(3) == 0 {
				r.takeOver()
			}
			if keys := r.queue().Keys; !coverKeySpace(keys.Homes) || keys.Version < q.Keys.Version {
				t.Fatalf("seed %d: %+v follows %+v", seed, keys, q.Keys)
			}
		}
		clear(r.leaderless)
		_ = r.try(state.Change{StartQueue: &state.StartQueue{Queue: "q"}})
		r.decide(false)
		r.settle()
		q := r.queue()
		for _, x := range q.Exchanges {
			if r.KeysPending(q, x) != "" || len(q.Keys.Homes) != count(q.Exchanges, func(x cluster.Placement) bool { return !x.Retiring }) {
				t.Errorf("seed %d: Exchange %d does not fit %+v", seed, x.ID, q.Keys)
			}
		}
	}
}

func TestSealedExchangesAreUsedAgain(t *testing.T) {
	t.Parallel()
	r, random := newKeyedRig(t, 2), rand.New(rand.NewPCG(1, 0))
	for range 1000 {
		q := r.queue()
		r.leaderless = map[int]bool{q.Exchanges[random.IntN(len(q.Exchanges))].ID: true}
		if homes := q.Keys.Homes; len(homes) > 1+random.IntN(3) {
			r.must(r.ScaleIn(q, homes[random.IntN(len(homes))].Exchange, cluster.Purpose{}))
		} else {
			r.add([]string{"", "A", "B"}[random.IntN(3)])
		}
		clear(r.leaderless)
		r.decide(false)
		r.settle()
	}
	if q := r.queue(); q.Keys.Version < 1000 || len(q.Exchanges) > 5 {
		t.Errorf("%d Exchanges at version %d", len(q.Exchanges), q.Keys.Version)
	}
}
