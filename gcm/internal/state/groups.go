package state

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// maxRemovedGroups bounds [cluster.Queue.RemovedGroups].
const maxRemovedGroups = 256

// The defaults of a new group.
const (
	defaultAttempts         = 20
	defaultCallAttempts     = 5
	defaultMinBackoffMillis = 250
	defaultMaxBackoffMillis = 10 * 60 * 1000
	defaultAckMillis        = 30_000
	// level1Attempts is for a change that gives none, as those of level 1 may.
	level1Attempts = 5
)

// EditGroup creates a group, unless its name exists, or with Remove removes it.
type EditGroup struct {
	Queue  string
	Group  bsonproto.Group
	Remove bool
	// Remember adds a removed group to [cluster.Queue.RemovedGroups], and only a change with Explicit
	// creates a group that is listed there.
	Remember bool `bson:",omitempty" level:"2"`
	Explicit bool `bson:",omitempty" level:"2"`
}

// SetGroup changes a group's settings, or pauses or resumes it.
type SetGroup struct {
	Queue  string
	Group  bsonproto.GroupChange
	Paused *bool `bson:",omitempty"`
	// CallAttempts counts only together with Group.MaxAttempts.
	CallAttempts int `bson:",omitempty"`
}

// WithDefaults returns g with the defaults of level 2 for what it does not give. They are made part of the
// change, so that an entry of the log means the same whichever version replays it.
func WithDefaults(g bsonproto.Group) bsonproto.Group {
	if g.MaxAttempts == 0 {
		g.MaxAttempts, g.CallAttempts = defaultAttempts, defaultCallAttempts
	}
	g.MinBackoffMillis = cmp.Or(g.MinBackoffMillis, defaultMinBackoffMillis)
	g.MaxBackoffMillis = cmp.Or(g.MaxBackoffMillis, defaultMaxBackoffMillis)
	return g
}

// FindGroup returns the index that the group of this name has in q.Groups, or would have.
func FindGroup(q *cluster.Queue, name string) (int, bool) {
	return slices.BinarySearchFunc(q.Groups, name, func(g bsonproto.Group, name string) int { return strings.Compare(g.Name, name) })
}

func noGroup(q *cluster.Queue, name string) error {
	return invalid("the queue %s has no group %.140q", q.Name, name).WithCode(bsonproto.CodeNoGroup)
}

func (c EditGroup) apply(d *draft) error {
	q, err := DurableQueue(d.last, c.Queue)
	if err != nil {
		return err
	}
	switch i, found := FindGroup(q, c.Group.Name); {
	case c.Remove && !found:
		return noGroup(q, c.Group.Name)
	case c.Remove:
		q = d.editQueue(q.Name)
		q.Groups = slices.Delete(slices.Clone(q.Groups), i, i+1)
		if c.Remember {
			q.RemovedGroups = appendBounded(q.RemovedGroups, c.Group.Name, maxRemovedGroups)
		}
	case !found:
		return c.create(d, q, i)
	}
	return nil
}

// create inserts the new group at index i of q.Groups.
func (c EditGroup) create(d *draft, q *cluster.Queue, i int) error {
	g := c.Group
	g.MaxAttempts, g.AckTimeoutMillis = cmp.Or(g.MaxAttempts, level1Attempts), cmp.Or(g.AckTimeoutMillis, defaultAckMillis)
	removed := slices.Index(q.RemovedGroups, g.Name)
	switch {
	case removed >= 0 && !c.Explicit:
		return invalid("the group %s was removed, and a new one would repeat its jobs: to have it again, run 'roqctl group create %s %s' with a roqctl as new as roqd",
			g.Name, q.Name, g.Name).WithCode(bsonproto.CodeNoGroup)
	case g.Ordered && q.Keyed == nil:
		return invalid("the queue %s is not keyed, and an ordered group needs one that was created with --keyed", q.Name).WithCode(bsonproto.CodeNotKeyed)
	case len(q.Groups) >= bsonproto.MaxGroups:
		return invalid("the queue %s has %d groups, the most that a queue may have", q.Name, bsonproto.MaxGroups)
	}
	if err := cmp.Or(checkSettings(g), d.checkResults(q, g.Results), d.checkDeadTo(q, g.DeadTo)); err != nil {
		return err
	}
	if g.MinBackoffMillis != 0 || g.MaxBackoffMillis != 0 {
		if err := checkBackoff(g); err != nil {
			return err
		}
	}
	q = d.editQueue(q.Name)
	g.ID = q.LastID()
	q.Groups = slices.Insert(slices.Clone(q.Groups), i, g)
	if removed >= 0 {
		q.RemovedGroups = slices.Delete(slices.Clone(q.RemovedGroups), removed, removed+1)
	}
	return nil
}

func (c SetGroup) apply(d *draft) error {
	q, err := DurableQueue(d.last, c.Queue)
	if err != nil {
		return err
	}
	i, found := FindGroup(q, c.Group.Name)
	if !found {
		return noGroup(q, c.Group.Name)
	}
	g, change := q.Groups[i], c.Group
	if change.MaxAttempts != nil {
		g.MaxAttempts, g.CallAttempts = *change.MaxAttempts, c.CallAttempts
	}
	if change.MinBackoffMillis != nil || change.MaxBackoffMillis != nil {
		first, longest := g.Backoff()
		g.MinBackoffMillis = valueOr(change.MinBackoffMillis, first.Milliseconds())
		g.MaxBackoffMillis = valueOr(change.MaxBackoffMillis, longest.Milliseconds())
		if err := checkBackoff(g); err != nil {
			return err
		}
	}
	g.AckTimeoutMillis = valueOr(change.AckTimeoutMillis, g.AckTimeoutMillis)
	g.Results, g.AllResults = valueOr(change.Results, g.Results), valueOr(change.AllResults, g.AllResults)
	if g.Results == "" && change.AllResults == nil {
		g.AllResults = false
	}
	g.DeadTo, g.HoldOnDead = valueOr(change.DeadTo, g.DeadTo), valueOr(change.HoldOnDead, g.HoldOnDead)
	g.Edited = g.Edited || !reflect.DeepEqual(g, q.Groups[i])
	g.Paused = valueOr(c.Paused, g.Paused)
	// Only the queues that the change names are checked, so a group whose results queue is gone can still be steered.
	if err := cmp.Or(checkSettings(g), d.checkResults(q, valueOr(change.Results, "")), d.checkDeadTo(q, valueOr(change.DeadTo, ""))); err != nil {
		return err
	}
	if !reflect.DeepEqual(g, q.Groups[i]) {
		q = d.editQueue(q.Name)
		q.Groups = slices.Clone(q.Groups)
		q.Groups[i] = g
	}
	return nil
}

func valueOr[T any](given *T, otherwise T) T {
	if given == nil {
		return otherwise
	}
	return *given
}

func checkSettings(g bsonproto.Group) error {
	switch err := g.CheckBasics(); {
	case err != nil:
		return invalid("%v", err)
	case g.MaxAttempts < 1:
		return invalid("a job needs at least one attempt")
	case g.AllResults && g.Results == "":
		return invalid("all results can be stored only with a results queue: give the group one, or turn all results off")
	case g.HoldOnDead && !g.Ordered:
		return invalid("a dead job can hold its key only in a group that was created with --ordered")
	case g.HoldOnDead && g.DeadTo != "":
		return invalid("a dead job that is moved to another queue cannot hold its key: choose either --hold-on-dead or --dead-to")
	}
	return nil
}

func checkBackoff(g bsonproto.Group) error {
	first, longest := g.MinBackoffMillis, g.MaxBackoffMillis
	switch {
	case min(first, longest) < 1 || max(first, longest) > bsonproto.MaxDelayMillis:
		return invalid("the back-off goes from 1 ms to 7 days")
	case first > longest:
		return invalid("the back-off's first delay, %v, is above its longest, %v",
			time.Duration(first)*time.Millisecond, time.Duration(longest)*time.Millisecond)
	}
	return nil
}

func (d *draft) checkResults(q *cluster.Queue, name string) error {
	return d.checkTarget("results", q, name)
}

// checkTarget says why the workers of q cannot publish what they have to the queue of this name.
func (d *draft) checkTarget(what string, q *cluster.Queue, name string) error {
	var problem string
	switch target := d.Queues.Get(name); {
	case name == "":
		return nil
	case target == nil:
		problem = "does not exist"
	case target.Storage == nil:
		problem = "is transient"
	case name == q.Name:
		problem = "is the group's own"
	default:
		return nil
	}
	return invalid("%s go to another queue, which must exist and be durable, and %.140q %s", what, name, problem)
}

// checkDeadTo also refuses a circle, in which a job that always fails would go round for ever.
func (d *draft) checkDeadTo(q *cluster.Queue, name string) error {
	if err := d.checkTarget("dead jobs", q, name); err != nil || name == "" {
		return err
	}
	seen := map[string]bool{name: true}
	for next := []string{name}; len(next) > 0; next = next[1:] {
		from := d.Queues.Get(next[0])
		if from == nil { // A restore from a backup may have left a group without its queue for dead jobs.
			continue
		}
		for _, g := range from.Groups {
			if g.DeadTo == q.Name {
				return invalid("dead jobs would go in a circle: from %s they come back to %s, by the group %s of %s", name, q.Name, g.Name, from.Name)
			}
			if g.DeadTo != "" && !seen[g.DeadTo] {
				seen[g.DeadTo], next = true, append(next, g.DeadTo)
			}
		}
	}
	return nil
}

// checkIsNoOutput refuses to remove a queue that a group publishes to, since that group's jobs would then fail.
func (d *draft) checkIsNoOutput(name string) error {
	var refusal error
	var first string // The refusal names the first queue, so that it is the same on all members.
	for q := range d.Queues.All() {
		for _, g := range q.Groups {
			if g.DeadTo != name && g.Results != name || refusal != nil && first <= q.Name {
				continue
			}
			what, flag := "results", "results"
			if g.DeadTo == name {
				what, flag = "dead jobs", "dead-to"
			}
			first, refusal = q.Name, conflict("the group %s of %s stores its %s in %s: first run \"roqctl group set %[2]s %[1]s --%[5]s ''\", or remove that group",
				g.Name, q.Name, what, name, flag)
		}
	}
	return refusal
}
