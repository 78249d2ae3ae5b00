package table

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	minHold, maxHold = 200 * time.Millisecond, 30 * time.Second
	maxHolds         = 100_000
	// noID is the error of a row whose ID is NULL.
	noID = "the row's ID is NULL, so no result could find it"
)

// hold makes a key wait, because the database has refused to mark the key's first row.
type hold struct {
	id    string
	pause time.Duration
	until time.Time
}

func (h hold) extended(id string) hold {
	pause := min(max(2*h.pause, minHold), maxHold)
	return hold{id, pause, time.Now().Add(pause)}
}

// candidate is a new row. Its value is its ID as the database wants it back.
type candidate struct {
	value   any
	id, key string
}

// claim is a batch in the making, which has count runs so far.
type claim struct {
	Batch
	count int64
	// refused has the keys whose further rows must stay out.
	refused map[string]bool
}

// Claim marks the first new rows as queued, and counts them. If there are any, the batch is then the [Table.Pending]
// one. A row that the database refuses to mark waits, and so do the later rows of its key. Only one goroutine may claim.
func (t *Table) Claim(ctx context.Context, position string) (Batch, int64, error) {
	c := &claim{Batch: Batch{Name: rand.Text()[:20], Position: position}, refused: map[string]bool{}}
	if err := t.failRowsWithoutID(ctx); err != nil {
		return c.Batch, 0, err
	}
	// A hold that is not renewed belongs to a row that is gone.
	maps.DeleteFunc(t.holds, func(_ string, h hold) bool { return time.Since(h.until) > maxHold })
	if len(t.holds) == 0 {
		if err := t.mark(ctx, c, nil); !t.dialect.isRefusal(err) {
			return c.Batch, c.count, err
		}
	}
	rows, err := t.candidates(ctx)
	if err == nil {
		err = t.markEach(ctx, c, rows)
	}
	return c.Batch, c.count, err
}

// mark adds new rows to a claim in one transaction: those given, or else the first.
func (t *Table) mark(ctx context.Context, c *claim, only []candidate) error {
	var count int64
	var ids []any
	for _, row := range only {
		ids = append(ids, row.value)
	}
	err := t.transact(ctx, func(ctx context.Context, tx *sql.Tx) (err error) {
		count, err = t.dialect.claim(ctx, t, tx, *c, ids)
		if err != nil || count == 0 {
			return err
		}
		_, err = tx.ExecContext(ctx, t.expand("UPDATE {sources} SET batch = $1, queue_position = $2 WHERE id = $3"), c.Name, c.Position, t.source)
		return err
	})
	if err == nil {
		c.count += count
	}
	return err
}

// among returns a condition that the ID is one of count parameters from $5 on. Without any, it is that there is an ID.
func (t *Table) among(count int, cast string) string {
	if count == 0 {
		return t.expand("t.{id} IS NOT NULL")
	}
	parameters := make([]string, count)
	for i := range parameters {
		parameters[i] = fmt.Sprintf("$%d%s", 5+i, cast)
	}
	return t.expand("t.{id} IN (") + strings.Join(parameters, ", ") + ")"
}

// markEach halves the rows until it has found those that the database refuses, and marks the others.
func (t *Table) markEach(ctx context.Context, c *claim, rows []candidate) error {
	rows = slices.DeleteFunc(slices.Clone(rows), func(row candidate) bool { return c.refused[row.key] })
	if len(rows) == 0 {
		return nil
	}
	err := t.mark(ctx, c, rows)
	if !t.dialect.isRefusal(err) {
		for _, row := range rows {
			delete(t.holds, row.key)
		}
		return err
	}
	if half := len(rows) / 2; half > 0 {
		if err := t.markEach(ctx, c, rows[:half]); err != nil {
			return err
		}
		return t.markEach(ctx, c, rows[half:])
	}
	row := rows[0]
	last, held := t.holds[row.key]
	if !held && len(t.holds) >= maxHolds {
		return fmt.Errorf("the database refuses to mark over %d rows as queued, such as row %s: %w", maxHolds, row.id, err)
	}
	if !held || last.id != row.id {
		t.config.Log.Warn("the database refuses to mark a row as queued, so it and the later rows of its key wait", "id", row.id, "error", err)
	}
	t.holds[row.key], c.refused[row.key] = last.extended(row.id), true
	return nil
}

// candidates returns the first new rows whose keys need not wait.
func (t *Table) candidates(ctx context.Context) (found []candidate, err error) {
	err = t.call(ctx, func(ctx context.Context) error {
		found = nil
		now := time.Now() // A hold that ended during the search would let a key's later row pass.
		rows, err := t.conn.QueryContext(ctx, t.expand("SELECT "+t.dialect.idValue()+`, CAST(t.{id} AS text), coalesce(nullif(CAST(t.{key} AS text), ''), CAST(t.{id} AS text))
			FROM {rows} t WHERE t.{status} IS NULL AND t.{id} IS NOT NULL ORDER BY t.{id}`))
		if err != nil {
			return err
		}
		defer rows.Close()
		for len(found) < BatchRows && rows.Next() {
			var row candidate
			if err := rows.Scan(&row.value, &row.id, &row.key); err != nil {
				return err
			}
			if !now.Before(t.holds[row.key].until) {
				found = append(found, row)
			}
		}
		return rows.Err()
	})
	return found, err
}

func (t *Table) failRowsWithoutID(ctx context.Context) (err error) {
	if id, _ := t.rows.column(t.config.ID); id.notNull {
		return nil
	}
	var count int64
	literal := "'" + strings.ReplaceAll(noID, "'", "''") + "'"
	for _, cause := range []string{literal, "NULL"} {
		err = t.call(ctx, func(ctx context.Context) error {
			result, err := t.conn.ExecContext(ctx, t.expand("UPDATE {rows} SET {status} = 'failed'{result} WHERE {id} IS NULL AND {status} IS NULL", "{result}", t.setResult(cause)))
			if err == nil {
				count, err = result.RowsAffected()
			}
			return err
		})
		if !t.dialect.isRefusal(err) {
			if count > 0 {
				t.config.Log.Warn("rows without an ID have failed", "rows", count, "error", noID)
			}
			return err
		}
	}
	t.warnOnce("", "a row's ID is NULL, and the database refuses to mark it as failed", "error", err)
	return nil
}
