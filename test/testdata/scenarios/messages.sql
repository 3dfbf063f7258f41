-- A transactional message shares its transaction's fate. Any other stands alone, at once.
create table log (id int primary key);
select pg_logical_emit_message(false, 'long', repeat('over several pages ', 3000));
select pg_logical_emit_message(false, '', ''), pg_logical_emit_message(true, '', '');
begin;
insert into log values (1);
select pg_logical_emit_message(false, 'early', 'before its transaction');
select pg_logical_emit_message(true, E'"\n', '\x00'::bytea), pg_logical_emit_message(true, 'binary', '\xeda080ff'::bytea);
savepoint s;
select pg_logical_emit_message(true, 'undone', 'lost'), pg_logical_emit_message(false, 'undone', 'kept');
rollback to s;
select pg_logical_emit_message(true, 'walfeed', 'hidden'), pg_logical_emit_message(true, 'walfeed2', 'shown');
insert into log values (2);
commit;
begin;
select pg_logical_emit_message(true, 'undone', 'lost'), pg_logical_emit_message(false, 'undone', 'kept');
rollback;
select pg_logical_emit_message(false, 'walfeed', 'hidden');
