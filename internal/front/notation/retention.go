package notation

import (
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/roq-go/roq/client"
)

// RetentionWarning says that a lower limit deletes so many of a queue's messages. Unfinished jobs outlast any limit.
func RetentionWarning(q client.Queue, deletes int64) string {
	warning := fmt.Sprintf("this deletes %s of queue %s", english.Plural(int(deletes), "stored message", ""), q.Name)
	if len(q.Groups) > 0 {
		warning += ", as soon as no group needs " + english.PluralWord(int(deletes), "it", "them")
	}
	return warning
}
