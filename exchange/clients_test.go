package exchange

import "testing"

func TestLeavePortKnowsWhoHasDeparted(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		publisher     publisher
		before, after bool
	}{
		"plain":     {publisher{plain: true}, true, true},
		"durable":   {publisher{}, false, true},
		"transient": {publisher{sequence: new(sequence)}, false, false},
	} {
		c, p := &clients{publishers: map[*publisher]struct{}{}}, &test.publisher
		p.name = name
		c.addPublisher(p)
		before := c.markLeaving(name)
		c.removePublisher(p)
		if after := c.markLeaving(name); before != test.before || after != test.after {
			t.Errorf("a %s publisher is known: %v while connected, and %v afterwards", name, before, after)
		}
	}
}
