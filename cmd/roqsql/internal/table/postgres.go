package table

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// sessionSettings make values exact and claims durable, whatever the server's defaults are. The lock timeout is
// below the default deadlock_timeout, so that roqsql gives way to the application. The keep-alives free the lock of
// a machine that has vanished.
const sessionSettings = `SET client_encoding = 'UTF8'; SET extra_float_digits = 3; SET jit = off;
	SET default_transaction_isolation = 'read committed'; SET lock_timeout = '250ms';
	SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; SET tcp_user_timeout = '25s';
	SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`

const connectTimeout = 10 * time.Second

// plainURL matches a URL whose only @ ends its user and password. In any other, a part of the password could be
// taken for the host or the database, which errors name.
var plainURL = regexp.MustCompile(`^\w+://([^@/?#]*@)?[^@]*$`)

type postgres struct{ config *pgx.ConnConfig }

func (t *Table) openPostgres(ctx context.Context) error {
	config, err := pgx.ParseConfig(t.config.URL)
	if err != nil || !plainURL.MatchString(t.config.URL) {
		// The parser's error quotes the URL.
		return setupError("--db is not a valid PostgreSQL URL: check its port, its parameters and the files that they name, " +
			"and write @ / ? # %% in a password as %%40 %%2F %%3F %%23 %%25")
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "roqsql"
	}
	// A plan that was kept from when the tables were empty would scan them whole.
	config.DefaultQueryExecMode = pgx.QueryExecModeDescribeExec
	t.dialect, t.db = postgres{config}, stdlib.OpenDB(*config)
	t.conn, err = t.db.Conn(ctx)
	if hasState(err, "28", "3D") { // The login was refused, or the database does not exist.
		return setupError("%w", err)
	}
	if err != nil {
		return err
	}
	_, err = t.conn.ExecContext(ctx, sessionSettings)
	return err
}

// hasState reports whether err has an SQLSTATE that starts with one of the prefixes.
func hasState(err error, prefixes ...string) bool {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		for _, prefix := range prefixes {
			if strings.HasPrefix(failure.Code, prefix) {
				return true
			}
		}
	}
	return false
}

func (postgres) isBusy(err error) bool { return hasState(err, "55P03", "40") }

// isRefusal covers bad data, constraints, the server's limits, and a trigger's exceptions.
func (postgres) isRefusal(err error) bool { return hasState(err, "22", "23", "54", "P0") }

func (postgres) close() error { return nil }

func (postgres) types() (serial, run, id string) {
	return "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY", `text COLLATE "C"`, `text COLLATE "C"`
}

func (postgres) describe(ctx context.Context, conn *sql.Conn, name string) (relation, error) {
	r := relation{name: name}
	if schema, rest, dotted := strings.Cut(name, "."); dotted {
		r = relation{schema: schema, name: rest}
	}
	rows, err := conn.QueryContext(ctx, `
		SELECT n.nspname, c.relname, a.attname, format_type(a.atttypid, -1), a.attnotnull, EXISTS (
			SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indisunique AND i.indnkeyatts = 1 AND i.indkey[0] = a.attnum AND i.indpred IS NULL),
			c.relkind IN ('v', 'm'), format_type(a.atttypid, a.atttypmod), coalesce((
				SELECT e FROM pg_attrdef d, pg_get_expr(d.adbin, d.adrelid) e WHERE d.adrelid = c.oid AND d.adnum = a.attnum AND e NOT LIKE 'NULL::%'), '')
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid
		WHERE c.oid = coalesce(to_regclass($1), to_regclass($2)) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum`, quote(name), r.path())
	if err != nil {
		return r, err
	}
	defer rows.Close()
	for rows.Next() {
		var c column
		if err := rows.Scan(&r.schema, &r.name, &c.name, &c.kind, &c.notNull, &c.unique, &r.isView, &c.declared, &c.preset); err != nil {
			return r, err
		}
		r.columns = append(r.columns, c)
	}
	return r, rows.Err()
}

func (p postgres) statusFix(ctx context.Context, t *Table, status column) (string, error) {
	var fits bool
	// A cast cuts what is too long, so the comparison is needed too.
	err := t.conn.QueryRowContext(ctx, "SELECT bool_and(s::"+status.declared+"::text = s) FROM unnest($1::text[]) s", t.config.statuses()).Scan(&fits)
	if fits || err != nil && !p.isRefusal(err) {
		return "", err
	}
	return t.expand("ALTER TABLE {rows} ALTER COLUMN {status} TYPE text;"), nil
}

func (postgres) checkFile() error { return nil }

func (postgres) tryLock(ctx context.Context, t *Table) (locked bool, err error) {
	err = t.conn.QueryRowContext(ctx, "SELECT pg_try_advisory_lock(hashtextextended($1, 0))", "roqsql "+t.source).Scan(&locked)
	return locked, err
}

func (p postgres) listen(ctx context.Context, t *Table, wake func()) error {
	conn, err := pgx.ConnectConfig(ctx, p.config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, "LISTEN roqsql"); err != nil {
		return err
	}
	for {
		notification, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		if notification.Payload == "" || notification.Payload == t.rows.name {
			wake()
		}
	}
}

func (postgres) idValue() string { return "t.{id}::text" }

// claim waits for a locked row, since skipping it would let later rows of its key pass.
func (postgres) claim(ctx context.Context, t *Table, tx *sql.Tx, c claim, ids []any) (int64, error) {
	id, _ := t.rows.column(t.config.ID)
	result, err := tx.ExecContext(ctx, t.expand(`
		WITH roqsql_picked AS MATERIALIZED (
			SELECT t.{id} AS id FROM {rows} t WHERE t.{status} IS NULL AND {among} ORDER BY t.{id} LIMIT $3 FOR NO KEY UPDATE
		), roqsql_marked AS (
			UPDATE {rows} t SET {status} = 'queued'{result} WHERE t.{id} = ANY (ARRAY(SELECT id FROM roqsql_picked))
		)
		INSERT INTO {runs} (run, source, row_id)
		SELECT $1::text || '.' || lpad(($4::bigint + row_number() OVER (ORDER BY id))::text, 4, '0'), $2::text, id::text FROM roqsql_picked
		ON CONFLICT (source, row_id) DO UPDATE SET run = excluded.run`, "{result}", t.setResult("NULL"), "{among}", t.among(len(ids), "::text::"+id.kind)),
		append([]any{c.Name, t.source, BatchRows, c.count}, ids...)...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (p postgres) read(ctx context.Context, t *Table, page page, each func(Row) bool) error {
	// Columns may have been added since the start.
	current, err := p.describe(ctx, t.conn, t.config.Name)
	if err != nil {
		return err
	}
	var values []string
	size := "0::bigint" // This lower bound spares the server from encoding a huge row.
	for _, c := range current.columns {
		value := "t." + quote(c.name)
		if c.kind == "bytea" || c.kind == "text" {
			size += " + coalesce(octet_length(" + value + "), 0)"
		}
		if c.kind == "bytea" {
			value = "replace(encode(" + value + ", 'base64'), chr(10), '')"
		}
		values = append(values, value+" AS "+quote(c.name))
	}
	id, _ := t.rows.column(t.config.ID)
	rows, err := t.conn.QueryContext(ctx, t.expand(`
		SELECT r.run, r.row_id, j.key IS NOT NULL, j.key, CASE WHEN octet_length(j.payload) <= $4 THEN j.payload END
		FROM (SELECT run, row_id FROM {runs} WHERE run > $1 AND run < $2 ORDER BY run LIMIT $3) r LEFT JOIN LATERAL (
			SELECT coalesce(nullif(t.{key}::text, ''), r.row_id) AS key,
				CASE WHEN {size} <= $4::integer THEN (SELECT to_json(v.*)::text FROM (SELECT {values}) v) END AS payload
			FROM {rows} t WHERE t.{id} = r.row_id::{idType} AND {queued} LIMIT 1
		) j ON true ORDER BY r.run`, "{size}", size, "{values}", strings.Join(values, ", "), "{idType}", id.kind, "{queued}", isQueued(t)),
		page.after, page.before, page.limit, page.maxPayload)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var row Row
		var queued bool
		if err := rows.Scan(&row.Run, &row.ID, &queued, &row.Key, &row.Payload); err != nil {
			return err
		}
		if !queued {
			row.Err = ErrStale
		} else if row.Payload == nil {
			row.Err = tooLarge(page.maxPayload)
		}
		if !each(row) {
			break
		}
	}
	return rows.Err()
}

// isQueued hides the condition from the planner, whose statistics of a status are always out of date. It then finds
// each row by its ID.
func isQueued(t *Table) string {
	return t.expand("CASE WHEN t.{status} = 'queued' THEN true ELSE false END")
}

func (postgres) finish(ctx context.Context, t *Table, tx *sql.Tx, outcomes []Outcome) error {
	id, _ := t.rows.column(t.config.ID)
	status, _ := t.rows.column(t.config.Status)
	result, _ := t.rows.column(t.config.Result)
	runs, statuses, results := make([]string, len(outcomes)), make([]string, len(outcomes)), make([][]byte, len(outcomes))
	for i, outcome := range outcomes {
		runs[i], statuses[i], results[i] = outcome.Run, outcome.Status, outcome.Result
		if result.kind == "json" || result.kind == "jsonb" {
			results[i] = asJSON(outcome)
		}
	}
	value := "e.result"
	if result.kind != "bytea" {
		value = fmt.Sprintf("convert_from(e.result, 'UTF8')::%s", result.kind)
	}
	_, err := tx.ExecContext(ctx, t.expand(`
		WITH roqsql_ended AS (
			DELETE FROM {runs} r USING unnest($1::text[], $2::text[], $3::bytea[]) o (run, status, result)
			WHERE r.run = o.run AND CASE WHEN r.source = $4 THEN true ELSE false END RETURNING r.row_id, o.status, o.result
		)
		UPDATE {rows} t SET {status} = e.status::{statusType}{result} FROM roqsql_ended e WHERE t.{id} = e.row_id::{idType} AND {queued}`,
		"{statusType}", status.kind, "{result}", t.setResult(value), "{idType}", id.kind, "{queued}", isQueued(t)), runs, statuses, results, t.source)
	return err
}

// asJSON returns an outcome's result for a JSON column. An error, or other text that is not JSON, becomes a string.
func asJSON(o Outcome) []byte {
	switch {
	case len(o.Result) == 0:
		return nil
	case o.Status == Done && (json.Valid(o.Result) || !utf8.Valid(o.Result)): // The server refuses the latter.
		return o.Result
	}
	return appendString(nil, string(o.Result))
}
