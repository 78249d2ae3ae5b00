package bsonproto_test

import (
	"bytes"
	"testing"

	"github.com/roq-go/roq/bsonproto"
)

func TestAFailureArrivesWithItsCode(t *testing.T) {
	t.Parallel()
	for sent, want := range map[*bsonproto.Failure]bsonproto.Code{
		bsonproto.NoQueue(): bsonproto.CodeNoQueue,
		bsonproto.Failf(bsonproto.ReasonConflict, "any words").WithCode(bsonproto.CodeQueueStopped): bsonproto.CodeQueueStopped,
		// Release 288b971 sends no codes.
		bsonproto.Failf(bsonproto.ReasonConflict, "the queue q is stopped: start it first"): bsonproto.CodeQueueStopped,
		bsonproto.Failf(bsonproto.ReasonConflict, "the queue q is already stopped"):         bsonproto.CodeQueueStopped,
		bsonproto.Failf(bsonproto.ReasonInvalid, `the queue q has no group "g"`):            bsonproto.CodeNoGroup,
		bsonproto.Failf(bsonproto.ReasonConflict, "the queue q is already running"):         "",
	} {
		var reply bsonproto.Reply
		if err := bsonproto.Unmarshal(bsonproto.Marshal(sent.Reply()), &reply); err != nil {
			t.Fatal(err)
		}
		if err := reply.Err(); bsonproto.CodeOf(err) != want || bsonproto.ReasonOf(err) != sent.Reason || err.Error() != sent.Comment {
			t.Errorf("%+v arrived as %#v, want the code %q", *sent, err, want)
		}
	}
}

func TestTheReplyForAnUnknownQueueHasOnlyTheOriginalFields(t *testing.T) {
	t.Parallel()
	want := bsonproto.Marshal(struct {
		Result  int    `bson:"RESULT"`
		Comment string `bson:"COMMENT"`
	}{1101, "The queue does not exist"})
	if got := bsonproto.Marshal(bsonproto.NoQueue().Reply()); !bytes.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
