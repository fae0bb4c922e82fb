package mysql

import (
	"context"
	sqldriver "database/sql/driver"

	"github.com/go-sql-driver/mysql"

	"github.com/dlock/dlock/internal/driver"
	"github.com/dlock/dlock/internal/rows"
)

// shortcut takes a free name or releases a lone holder in one round trip, for a
// call that has no company. Otherwise it changes no ticket, and returns nil.
func (t leases) shortcut(ctx context.Context, c *conn, ops []rows.Op) ([]rows.Result, error) {
	// Only dlock's own connections are known to commit, and to count changed rows.
	if len(ops) != 1 || !t.owned {
		return nil, nil
	}
	op, ticket := ops[0], ops[0].Ticket
	switch op.Kind {
	case rows.Join:
		const update, insert = 2, 3 // among the script's statements
		changed, numbers, err := c.exec(ctx, t.sql("take free", bucketOf(op.Name), literal(op.Name),
			literal(ticket.ID), uint8(ticket.Mode), ticket.Limit, literal(ticket.Owner), rows.Time(0).Add(ticket.TTL)))
		if err != nil || changed[insert] != 1 {
			return nil, err
		}
		return []rows.Result{{Answer: driver.Answer{State: driver.Held, Token: numbers[update], TTL: ticket.TTL}}}, nil
	case rows.Leave:
		changed, _, err := c.exec(ctx, t.sql("release lone", literal(op.Name), literal(ticket.ID)))
		if err != nil || changed[0] != 1 {
			return nil, err
		}
		return []rows.Result{{}}, nil
	}
	return nil, nil
}

// exec returns each statement's count of changed rows, and its LAST_INSERT_ID.
func (c *conn) exec(ctx context.Context, script string) (changed, numbers []int64, err error) {
	err = c.Raw(func(raw any) error {
		result, err := raw.(sqldriver.ExecerContext).ExecContext(ctx, script, nil)
		if err == nil {
			changed, numbers = result.(mysql.Result).AllRowsAffected(), result.(mysql.Result).AllLastInsertIds()
		}
		return err
	})
	return changed, numbers, err
}
