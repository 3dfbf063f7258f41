-- A switch pads out its segment, here inside transactions and twice in a row.
create table mark (id int primary key, body text);
begin;
insert into mark values (1, 'before');
select pg_switch_wal();
insert into mark values (2, 'after');
\session b
select pg_switch_wal();
select pg_switch_wal();
checkpoint;
\session a
-- One record that is larger than a small segment.
select pg_logical_emit_message(true, 'large', repeat('0123456789', 250000));
commit;
select pg_switch_wal();
update mark set body = 'last';
