-- An account's transfers in one state and direction, by time. Indexes alone, so that
-- processes of the release before, which may go on writing to a PostgreSQL database
-- during an upgrade, keep them complete.

CREATE INDEX transfers_by_payer ON transfers (payer, state, prepared_at, seq);
CREATE INDEX transfers_by_payee ON transfers (payee, state, prepared_at, seq);
