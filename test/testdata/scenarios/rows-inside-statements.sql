-- Functions and triggers write rows in the middle of another statement's work.
create or replace function noise(seed int, size int) returns text language sql immutable
  return (select left(string_agg(md5(seed || ':' || n), ''), size) from generate_series(0, size / 32) n);
create table audit (id serial primary key, what text);
create function note(what text) returns int language plpgsql set search_path = public as $$ begin
  insert into audit (what) values (what || noise(length(what), 4000));
  return 1;
end $$;
create function sly(n int) returns int language plpgsql immutable as $$ begin return n + public.note('index'); end $$;
create function on_ddl() returns event_trigger language plpgsql as $$ begin perform public.note(tg_event || tg_tag); end $$;
create function on_row() returns trigger language plpgsql as $$ begin
  perform note(tg_when);
  new.body = noise(new.id, 5000);
  return new;
end $$;
create event trigger starts on ddl_command_start execute function on_ddl();
create event trigger ends on ddl_command_end execute function on_ddl();
create event trigger drops on sql_drop execute function on_ddl();
create event trigger rewrites on table_rewrite execute function on_ddl();
create table doc (id int primary key, body text) partition by list (id);
create table doc_low partition of doc for values in (note('bound'), 2, 3);
create table doc_rest partition of doc default;
create trigger early before insert or update on doc_low for each row execute function on_row();
create constraint trigger late after insert on doc_rest initially deferred for each row execute function on_row();
insert into doc values (1), (2), (4) on conflict do nothing;
insert into doc values (2, noise(1, 6000)), (5, noise(2, 6000)) on conflict (id) do update set body = excluded.body;
create index on doc (sly(id));
copy doc (id) from program 'echo 3; seq 6 12';
update doc set id = id + 20 where id in (1, 5);
merge into doc using (values (2), (21), (40)) v (id) on doc.id = v.id
  when matched then update set id = case v.id when 2 then 22 else 1 end
  when not matched then insert values (v.id, noise(3, 7000));
alter table doc add stamp int default note('default'), add fixed int default 4;
alter table doc alter body type varchar using body || note('using'), add check (note('check') = 1);
alter table doc detach partition doc_rest;
alter table doc_rest alter fixed type bigint using fixed + sly(0), drop stamp;
alter table doc_rest set unlogged;
alter table doc_rest set logged;
cluster doc_rest using doc_rest_pkey;
create table twin as select id, note('as') from doc;
create materialized view cached as select noise(id, 5000), note('view') from doc;
refresh materialized view cached;
drop table doc cascade;
delete from doc_rest;
