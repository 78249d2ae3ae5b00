package calls

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

const alice, bob = "aaaaaaaaaaaaaaaa", "bbbbbbbbbbbbbbbb"

func outcome(caller string, n int, body []byte) Outcome {
	return Outcome{CallID: fmt.Sprintf("call:%s:%d", caller, n), Body: body}
}

// join returns the outcomes that the caller gets, now and later.
func join(t *testing.T, c *Callers, caller string) (got *[]Outcome, leave func()) {
	t.Helper()
	got = new([]Outcome)
	leave, err := c.Join(caller, "user", func() error { return nil }, func(o Outcome) { *got = append(*got, o) })
	if err != nil {
		t.Fatal(err)
	}
	return got, leave
}

func TestID(t *testing.T) {
	t.Parallel()
	for publisher, isCall := range map[string]bool{"call:" + alice + ":7": true, alice: false, "call:" + strings.Repeat("x", 60): false} {
		if id := ID([]byte(publisher)); (id == publisher) != isCall {
			t.Errorf("%q has the call ID %q", publisher, id)
		}
	}
	if good, bad := outcome(alice, 7, nil).Number(), (Outcome{CallID: "call:x"}).Number(); good != 7 || bad != 0 {
		t.Errorf("the numbers are %d and %d", good, bad)
	}
}

func TestAnOutcomeWaitsForItsCaller(t *testing.T) {
	t.Parallel()
	var c Callers
	reused := []byte("early")
	c.Deliver(outcome(alice, 1, reused))
	c.Deliver(outcome(bob, 1, nil))
	clear(reused)
	got, leave := join(t, &c, alice)
	c.Deliver(outcome(alice, 2, nil))
	leave()
	c.Deliver(outcome(alice, 3, nil))
	if want := []Outcome{outcome(alice, 1, []byte("early")), outcome(alice, 2, nil)}; !reflect.DeepEqual(*got, want) {
		t.Errorf("got %v, want %v", *got, want)
	}
	if other, _ := join(t, &c, bob); len(*other) != 1 {
		t.Errorf("the other caller got %v", *other)
	}
	if again, _ := join(t, &c, alice); len(*again) != 1 || (*again)[0].Number() != 3 {
		t.Errorf("on its return it got %v", *again)
	}
}

func TestANewConnectionReplacesOnlyTheSameUsers(t *testing.T) {
	t.Parallel()
	var c Callers
	old, leaveOld := join(t, &c, alice)
	if _, err := c.Join(alice, "another user", nil, nil); !errors.Is(err, ErrCallerTaken) {
		t.Errorf("another user got %v", err)
	}
	got, _ := join(t, &c, alice)
	leaveOld()
	c.Deliver(outcome(alice, 1, nil))
	if len(*old) != 0 || len(*got) != 1 {
		t.Errorf("the old connection got %v, and the new one %v", *old, *got)
	}
}

func TestTheOldestKeptOutcomesAreDropped(t *testing.T) {
	t.Parallel()
	for kept, size := range map[int]int{maxKept: 0, 2: maxKeptBytes / 2} {
		var c Callers
		for n := range kept + 1 {
			c.Deliver(outcome(alice, n, make([]byte, size)))
		}
		if got, _ := join(t, &c, alice); len(*got) != kept || (*got)[0].Number() != 1 || c.keptBytes != 0 {
			t.Errorf("%d outcomes of %d bytes were kept, want %d", len(*got), size, kept)
		}
	}
}
