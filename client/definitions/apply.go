package definitions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

// Plan is what a cluster lacks of a [File].
type Plan struct {
	// Changes are in the order in which they are made.
	Changes []Change `json:"changes"`
	// Notes say what may surprise: that the file is empty, or that a part of it does not apply to this cluster.
	Notes []string `json:"notes,omitempty"`
}

// Action is what a [Change] does. None removes anything.
type Action string

// The actions.
const (
	ActionCreate Action = "create"
	ActionChange Action = "change"
)

// Change creates or changes what one section of a file defines.
type Change struct {
	Action Action `json:"action"`
	Kind   Kind   `json:"kind"`
	// Queue is empty for a user. Name is that of a group or a user.
	Queue    string       `json:"queue,omitempty"`
	Name     string       `json:"name,omitempty"`
	Settings []Difference `json:"settings"`
	// Warning is set if the change deletes stored messages, or may. It says how many, if that is known.
	Warning string `json:"warning,omitempty"`
	// Done is set by [Plan.Apply] once the change is made.
	Done bool `json:"done"`

	// changed has the settings that differ, and result has all of them as they will be.
	changed, result section
	// old is the queue whose settings or rules change, unless the plan creates it.
	old client.Queue
	// start is the time from which a new group gets its jobs.
	start time.Time
}

// Difference is one setting of a [Change], with its values as a file has them. From is nil in what is created.
type Difference struct {
	Key  string `json:"key"`
	From any    `json:"from,omitempty"`
	To   any    `json:"to"`
}

// String returns the change as lines of a diff, below its action and its section.
func (c Change) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s\n", c.Action, c.result.header())
	for _, d := range c.Settings {
		if d.From != nil {
			fmt.Fprintf(&text, "  - %s\n", assignment(d.Key, d.From))
		}
		fmt.Fprintf(&text, "  + %s\n", assignment(d.Key, d.To))
	}
	if c.Warning != "" {
		fmt.Fprintf(&text, "  ! %s\n", c.Warning)
	}
	return text.String()
}

// AddsUser reports whether the change needs [Options.AddUser].
func (c Change) AddsUser() bool { return c.Kind == KindUser && c.Action == ActionCreate }

// Plan compares f with a cluster, and changes nothing. What the file leaves out stays as it is, be it a
// section or a key. If the file does not fit the cluster, the error has a line for each reason.
func (f *File) Plan(ctx context.Context, c *client.Client) (*Plan, error) {
	seen, err := readCluster(ctx, c)
	if err == nil {
		err = seen.findHidden(ctx, c, f)
	}
	if err != nil {
		return nil, err
	}
	plan, err := f.planFor(seen, time.Now())
	if err != nil {
		return nil, err
	}
	for i, change := range plan.Changes {
		plan.Changes[i].Warning, err = change.warning(ctx, c)
		if err != nil {
			return nil, err
		}
	}
	return plan, nil
}

// warning asks the cluster how many messages the change would delete.
func (c Change) warning(ctx context.Context, cl *client.Client) (string, error) {
	storage := storageOf(c.changed)
	if c.Action != ActionChange || storage == (client.Storage{Replicas: storage.Replicas}) {
		return "", nil
	}
	deletes, err := cl.PreviewStorage(ctx, c.Queue, storage)
	switch {
	case bsonproto.ReasonOf(err) == client.ReasonUnavailable:
		return fmt.Sprintf("this may delete stored messages of queue %s, which cannot be counted now: %v", c.Queue, err), nil
	case err != nil || deletes == 0:
		return "", err
	}
	return notation.RetentionWarning(c.old, deletes), nil
}

// Options allow the changes that need a decision. Without them, [Plan.Apply] refuses a plan that has such a
// change, before it makes any.
type Options struct {
	// DeleteMessages allows the changes that have a [Change.Warning].
	DeleteMessages bool
	// AddUser makes credentials for a new user, stores them, and calls [client.Client.AddUser].
	AddUser func(ctx context.Context, name string, rights client.Rights) error
	// OnDone, if set, is called after each change.
	OnDone func(Change)
}

// Apply makes the changes in their order, except that it creates several things of one kind at once. It stops when one
// fails. Those that were made stay so, and are marked [Change.Done]. A new plan from the same file has the rest.
func (p *Plan) Apply(ctx context.Context, c *client.Client, options Options) error {
	for _, change := range p.Changes {
		switch {
		case change.Warning != "" && !options.DeleteMessages:
			return errors.New(change.Warning + ": set Options.DeleteMessages to go ahead")
		case change.AddsUser() && options.AddUser == nil:
			return fmt.Errorf("the user %s is new, and needs credentials: set Options.AddUser", change.Name)
		}
	}
	made := 0
	for rest := p.Changes; len(rest) > 0; {
		batch := nextBatch(rest)
		rest = rest[len(batch):]
		var failure error
		for i, err := range makeAll(ctx, c, batch, options) {
			if err != nil {
				failure = cmp.Or(failure, fmt.Errorf("cannot %s %s: %w", batch[i].Action, batch[i].result.header(), err))
				continue
			}
			batch[i].Done = true
			made++
			if options.OnDone != nil {
				options.OnDone(batch[i])
			}
		}
		if failure != nil {
			return fmt.Errorf("made %d of %s, and %w", made, english.Plural(len(p.Changes), "change", ""), failure)
		}
	}
	return nil
}

// maxBatch is how many queues, groups or sets of rules are created at once. The cluster looks over all its queues after each round
// of changes, so one at a time would take ever longer.
const maxBatch = 32

// nextBatch returns the first change, and those after it that can be made at the same time.
func nextBatch(changes []Change) []Change {
	n := 0
	for n < min(len(changes), maxBatch) && changes[n].Action == ActionCreate && changes[n].Kind == changes[0].Kind && !changes[n].AddsUser() {
		n++
	}
	return changes[:max(n, 1)]
}

func makeAll(ctx context.Context, c *client.Client, batch []Change, options Options) []error {
	errs := make([]error, len(batch))
	var others sync.WaitGroup
	for i := 1; i < len(batch); i++ {
		others.Go(func() { errs[i] = batch[i].make(ctx, c, options) })
	}
	errs[0] = batch[0].make(ctx, c, options) // Options.AddUser thus runs on the caller's goroutine.
	others.Wait()
	return errs
}

func (c Change) make(ctx context.Context, cl *client.Client, options Options) error {
	switch isNew := c.Action == ActionCreate; {
	case c.Kind == KindQueue && isNew:
		return cl.CreateQueue(ctx, queueConfigOf(c.result))
	case c.Kind == KindQueue:
		return c.setStorage(ctx, cl)
	case c.Kind == KindScale && c.old.ID == "":
		return cl.SetRules(ctx, c.Queue, *rulesOf(c.result))
	case c.Kind == KindScale: // The result holds the rules that the file leaves out, which must still be as they were.
		return cl.ReplaceRulesIf(ctx, c.Queue, c.old.ID, c.old.Rules, rulesOf(c.result))
	case c.Kind == KindGroup && isNew:
		return cl.CreateGroup(ctx, groupConfigOf(c.result, c.start))
	case c.Kind == KindGroup:
		return cl.SetGroup(ctx, c.Queue, c.Name, groupChangeOf(c.changed))
	case isNew:
		return options.AddUser(ctx, c.Name, rightsOf(c.result))
	}
	return cl.SetUser(ctx, c.Name, rightsOf(c.result))
}

func (c Change) setStorage(ctx context.Context, cl *client.Client) error {
	if n := replicas.givenIn(c.changed); n != nil && *n == 0 {
		if err := cl.ResetReplicas(ctx, c.Queue); err != nil || len(c.Settings) == 1 {
			return err
		}
	}
	return cl.SetStorage(ctx, c.Queue, storageOf(c.changed))
}
